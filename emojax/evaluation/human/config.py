"""The options of a new rating study."""

import dataclasses

from emojax.config import BaseConfig, define_field
from emojax.evaluation.human.rubrics import RUBRICS
from emojax.inference.generation_config import STYLES


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyConfig(BaseConfig):
    """The protocol, size and file format of a rating study."""

    paper: str = define_field("me_vrpg", "the paper whose rating protocol to follow", choices=tuple(RUBRICS))
    contexts: int | None = define_field(
        None, "the number of test contexts (default: 200 for me_vrpg, 700 for e_scba)", minimum=1
    )
    emotions: str | None = define_field(
        None, "the comma-separated target emotions (default: the ME-VRPG paper's four where they apply, otherwise all)"
    )
    raters: int | None = define_field(
        None,
        "the number of raters, each of whom rates every item (default: 3 for me_vrpg, 4 for e_scba)",
        minimum=1,
        maximum=100,
    )
    sheets: str = define_field("xlsx", "the file format of the sheets", choices=("xlsx", "csv"))
    style: str = define_field("paper", "the decoding preset of the replies", choices=tuple(STYLES))
    seed: int = define_field(0, "the random seed of the replies and of the row order")
