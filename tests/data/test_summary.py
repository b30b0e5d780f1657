"""How `describe` prints a corpus summary."""

import json

from tests.support import toy


def test_describe_prints_flags_in_text_and_reason_codes_in_json(tmp_path, run_command_in_process):
    records = [{"context": f"a {index}", "response": "b", "emotion": "x"} for index in range(20)]
    records.append({"context": "a", "response": "b b", "emotion": "x"})
    toy.write_json_lines(tmp_path / "train.jsonl", records)
    for split in ("valid", "test"):
        toy.write_json_lines(tmp_path / f"{split}.jsonl", [{"context": split, "response": "b", "emotion": "x"}])
    flags = [f"--data={tmp_path}", "--max-reply-length=1"]

    text = run_command_in_process("describe", *flags)
    assert "Examples: 20 train; dropped 1 replies longer than --max-reply-length\n" in text
    assert "set --lexicon to a file" in text
    assert "`" not in text

    summary = json.loads(run_command_in_process("describe", *flags, "--json"))
    assert summary["splits"]["train"]["left_out"] == {"reply_too_long": 1}
