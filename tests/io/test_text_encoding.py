"""Detection of text encodings."""

import io

import pytest

from emojax.errors import UserError
from emojax.io.input_files import list_input_files
from emojax.io.text_encoding import detect_encoding
from tests.support.files import build_zip, write_file

ENGLISH_TEXT = "Did the bread rise this time? Yes, it came out wonderful!\n"
POLISH_TEXT = "Cześć, jak się dziś czujesz? Świetnie, zdałem egzamin! Gratuluję, to wspaniała wiadomość.\n"
RUSSIAN_TEXT = "Привет, как ты сегодня? Отлично, я сдал экзамен! Поздравляю, это прекрасная новость.\n"
TEXTS_BY_ENCODING = {
    "big5": "這次麵包發起來了嗎 我很開心 因為考試通過了 我們晚上一起吃飯吧\n",
    "gbk": "这次面包发起来了吗 我很开心 因为考试通过了 我们晚上一起吃饭吧\n",
    "shift_jis": "今日はどうでしたか。試験に合格して、とても嬉しいです。\n",
    "euc_kr": "오늘 하루 어땠어요? 시험에 합격해서 정말 기뻐요. 축하해요!\n",
    "cp1250": POLISH_TEXT,
    "iso8859-2": POLISH_TEXT,
    "cp1251": RUSSIAN_TEXT,
    "koi8-r": RUSSIAN_TEXT,
    "cp1252": f"{ENGLISH_TEXT}“We met at the café”, she said.\n",
    "mac_roman": "Hello, “really?” Yes, we met at the café, and it was très bien.\n",
    "utf-8": f"{POLISH_TEXT}{RUSSIAN_TEXT}",
    "utf-16-le": ENGLISH_TEXT,
}


@pytest.mark.parametrize(("encoding", "text"), TEXTS_BY_ENCODING.items(), ids=TEXTS_BY_ENCODING)
def test_detect_encoding_returns_codec_that_restores_text(encoding, text):
    content = text.encode(encoding)
    assert content.decode(detect_encoding(io.BytesIO(content), "a.txt")) == text


@pytest.mark.parametrize("text", ["", ENGLISH_TEXT, "1 +AGE- 2 ~{<:Ky2;S{#,NpJ)l6HK!#~}"])
def test_detect_encoding_returns_utf8_for_ascii(text):
    assert detect_encoding(io.BytesIO(text.encode()), "a.txt") == "utf-8"


@pytest.mark.parametrize("text", [f"{ENGLISH_TEXT * 50}Zoë", POLISH_TEXT, TEXTS_BY_ENCODING["big5"]])
def test_detect_encoding_rejects_utf8_with_invalid_byte(text):
    with pytest.raises(UserError, match=r"a\.txt is mostly UTF-8"):
        detect_encoding(io.BytesIO(b"caf\xe9 " + text.encode()), "a.txt")


@pytest.mark.parametrize("confidences", [(0.3, 0.295), (0.015, 0.0)], ids=["tie", "low_confidence"])
def test_detect_encoding_names_encoding_parameter_when_result_is_uncertain(monkeypatch, confidences):
    candidates = [
        {"encoding": encoding, "confidence": confidence}
        for encoding, confidence in zip(["cp1250", "iso8859-2"], confidences, strict=True)
    ]
    monkeypatch.setattr("chardet.detect_all", lambda *_, **__: candidates)
    content = POLISH_TEXT.encode("cp1250")
    with pytest.raises(UserError, match=r"cannot be detected reliably.*`encoding`"):
        detect_encoding(io.BytesIO(content), "a.txt")


@pytest.mark.parametrize(("is_legacy_detection", "expected_encoding"), [(False, "cp1250"), (True, "cp1252")])
def test_list_input_files_applies_legacy_detection_to_archive_members(tmp_path, is_legacy_detection, expected_encoding):
    content = POLISH_TEXT.encode("cp1250")
    path = write_file(tmp_path, "a.zip", build_zip({"a.txt": content}))
    (input_file,) = list_input_files(path, is_legacy_detection=is_legacy_detection)
    assert list(input_file.read_lines()) == [content.decode(expected_encoding)]
