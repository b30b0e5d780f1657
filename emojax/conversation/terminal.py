"""The chat in a terminal. All output is wrapped in `Text`, so that Rich never parses a user's text as markup."""

import contextlib
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from emojax.conversation.chat_service import AUTO_EMOTION, ChatMessage, ChatService, iterate_styled_tokens
from emojax.data.rare_emotions import format_rare_emotion_warning
from emojax.errors import UserError
from emojax.inference.reply import Reply

MODE_STYLES = {"copied": "bold underline cyan", "emotional": "bold magenta", "generic": ""}
FLAG_STYLE = "bold yellow"
COMMAND_HELP = """\
/emotion NAME  set the target emotion: {emotions}, or {auto_emotion} to select it automatically
/all           reply to the last message in every emotion
/undo          remove the last message and its reply
/reset         clear the conversation
/quit          exit, as Ctrl-D does"""


def run_terminal_chat(service: ChatService, emotion: str | None) -> None:
    """Reads messages and commands from standard input until it ends, and prints the replies.

    Args:
        service: Generates the replies.
        emotion: The initial target emotion, or None to select it automatically.
    """
    output_console = Console(soft_wrap=True)
    error_console = Console(stderr=True, soft_wrap=True)
    help_text = Text(COMMAND_HELP.format(emotions=", ".join(service.responder.emotions), auto_emotion=AUTO_EMOTION))
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        _enable_line_editing()
        error_console.print(help_text, _render_legend(), sep="\n")

    history = list[ChatMessage]()
    while True:
        try:
            line = input(f"[{emotion or AUTO_EMOTION}] > " if is_interactive else "").strip()
            command_words = line.lower().split() if line.startswith("/") else None
            match command_words:
                case None:
                    history = service.append_exchange(history, line, emotion)
                    if reply := history[-1].reply:
                        output_console.print(Text.assemble(_render_label(reply), " ", _render_reply(reply)))
                case ["/emotion", _, *_]:
                    _, name = line.split(maxsplit=1)
                    emotion = None if name.lower() == AUTO_EMOTION else service.responder.resolve_emotion(name)
                    if emotion and (example_count := service.responder.rare_emotions.get(emotion)):
                        error_console.print(Text(format_rare_emotion_warning({emotion: example_count})))
                case ["/all"]:
                    replies = service.reply_in_every_emotion(history)
                    output_console.print(_render_emotion_table(replies), soft_wrap=False)
                case ["/undo"]:
                    history = history[:-2]  # the user's message and the model's reply
                case ["/reset"]:
                    history = []
                case ["/quit" | "/exit"]:
                    return
                case _:
                    error_console.print(help_text)
        except UserError as error:
            error_console.print(Text(f"error: {error}"))
        except EOFError:
            return


def _enable_line_editing() -> None:
    """Imports `readline`, which adds editing and history to `input`. Windows lacks that module."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401


def _render_legend() -> Text:
    return Text.assemble("Words are ", *(Text(f"{mode} ", style) for mode, style in MODE_STYLES.items()))


def _render_emotion_table(replies: Sequence[Reply]) -> Table:
    table = Table.grid(padding=(0, 1))
    for reply in replies:
        table.add_row(_render_label(reply), _render_reply(reply))
    return table


def _render_label(reply: Reply) -> Text:
    if reply.flag:
        return Text(f"[flagged: {reply.flag}]", FLAG_STYLE)
    return Text(f"{reply.emotion}:", "dim", justify="right")


def _render_reply(reply: Reply) -> Text:
    if reply.flag:
        return Text(reply.text)
    text = Text()
    for separator, token, mode in iterate_styled_tokens(reply):
        text.append(separator)
        text.append(token, MODE_STYLES[mode])
    return text
