"""Runs a pretrained transformer on many short texts. PyTorch and transformers are imported on first use."""

import importlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from emojax.errors import UserError

INSTALL_COMMAND = "pip install -e '.[judges]'"
MAX_TOKEN_COUNT = 128
BATCH_SIZE = 32


def import_optional_dependency(module_name: str) -> Any:
    """Imports and returns `module_name`. If it is not installed, raises `UserError` with the install command."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise UserError(
            f"fine-tuned judges and the entity and fluency metrics require {module_name}; run {INSTALL_COMMAND}"
        ) from None


class PretrainedModel:
    """A transformers model with its tokenizer, on a GPU if there is one. Code from its repository is never run.

    Attributes:
        model: The PyTorch module, in evaluation mode.
        tokenizer: Its tokenizer, which pads on the right.
        device: "cuda" or "cpu".
    """

    def __init__(
        self,
        name: str,
        auto_class_name: str,
        precision: str = "float32",
        allow_missing_weights: bool = False,
        **model_options: Any,
    ) -> None:
        """Loads the model.

        Args:
            name: A model id on the Hugging Face hub, or a local directory.
            auto_class_name: The name of one of transformers' Auto classes.
            precision: The dtype of the weights.
            allow_missing_weights: Whether to initialize randomly any weights that the checkpoint lacks.
            **model_options: Further arguments of `from_pretrained`.

        Raises:
            UserError: If the model cannot be loaded, or lacks weights that are required.
        """
        self._torch = import_optional_dependency("torch")
        transformers = import_optional_dependency("transformers")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.model, loading_info = getattr(transformers, auto_class_name).from_pretrained(
                name, trust_remote_code=False, dtype=precision, output_loading_info=True, **model_options
            )
        except (OSError, ValueError) as error:
            first_line = str(error).strip().splitlines()[0]
            raise UserError(f"cannot load the model {name}: {first_line}") from None
        missing_weights = loading_info["missing_keys"]
        if missing_weights and not allow_missing_weights:
            raise UserError(f"{name} was not trained as {auto_class_name}: it lacks the weight {min(missing_weights)}")

        self.device = "cuda" if self._torch.cuda.is_available() else "cpu"
        self.model.to(self.device).eval()
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.tokenizer.padding_side = "right"
        self._results_by_input: dict[Hashable, Any] = {}

    def encode(self, texts: Sequence[str], **tokenizer_options: Any) -> Any:
        """Tokenizes a batch.

        Args:
            texts: The texts, each of which is truncated to `MAX_TOKEN_COUNT` tokens.
            **tokenizer_options: Further arguments of the tokenizer.

        Returns:
            The model's padded keyword inputs, on its device.
        """
        inputs = self.tokenizer(
            [_replace_surrogates(text) for text in texts],
            padding=True,
            truncation=True,
            max_length=MAX_TOKEN_COUNT,
            return_tensors="pt",
            **tokenizer_options,
        )
        return inputs.to(self.device)

    def tokenize(self, text: str) -> list[int]:
        """Returns the ids of all tokens of `text`, without adding special tokens."""
        return self.tokenizer.encode(_replace_surrogates(text), add_special_tokens=False)

    def map_batches[Input: Hashable, Result](
        self,
        inputs: Sequence[Input],
        process_batch: Callable[[list[Input]], Iterable[Result]],
        get_length: Callable[[Any], Any] = len,
    ) -> list[Result]:
        """Applies a function to the distinct inputs, in batches of similar length and without gradients.

        Args:
            inputs: The texts, or other sortable values, to process.
            process_batch: Returns one result per input of a batch. Results are cached by input, so every call on this
                model must pass the same function.
            get_length: Returns the key by which an input is sorted into a batch.

        Returns:
            The result of each of `inputs`.
        """
        new_inputs = sorted(set(inputs) - self._results_by_input.keys(), key=lambda item: (get_length(item), item))
        with self._torch.inference_mode():
            for start in range(0, len(new_inputs), BATCH_SIZE):
                batch = new_inputs[start : start + BATCH_SIZE]
                self._results_by_input.update(zip(batch, process_batch(batch), strict=True))
        return [self._results_by_input[item] for item in inputs]


def _replace_surrogates(text: str) -> str:
    """Returns `text` with "?" in place of each lone surrogate, which tokenizers reject."""
    return text.encode(errors="replace").decode()
