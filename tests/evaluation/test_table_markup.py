"""Table cells stay literal text in every output format."""

from emojax.evaluation.table_markup import Bold, render_latex, render_markdown, render_plain_text

ROWS = [["a_b", "x"], ["<i>|_[1]", Bold("5% ± \\1")]]


def test_render_markdown_escapes_special_characters():
    assert render_markdown(ROWS) == "| a_b | x |\n| --- | --- |\n" + r"| \<i\>\|\_\[1\] | **5% ± \\1** |"


def test_render_latex_escapes_special_characters():
    expected_row = r"\textless{}i\textgreater{}\textbar{}\_{[}1{]} & \textbf{5\% $\pm$ \textbackslash{}1} \\"
    assert expected_row in render_latex(ROWS)


def test_render_plain_text_ignores_markup_and_terminal_settings(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    long_text = " ".join(["word"] * 100)
    actual = render_plain_text([["[red]a[/]", ":smile:"], ["1", long_text]])
    assert actual.splitlines() == ["[red]a[/]  :smile:", f"1          {long_text}"]


def test_render_plain_text_aligns_double_width_characters():
    assert render_plain_text([["", "高兴"], ["sad", "1"]], justify="right").splitlines() == ["     高兴", "sad     1"]
