"""Runs a sentence-transformers model in ONNX form, in this process. It needs the `onnx` extra."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Padding, Tokenizer, Truncation

from pullwright.errors import UsageError

_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")  # the fastest first
_MAX_TOKENS = 256


class OnnxEmbedder:
    """An `Embedder` that runs a local model on the CPU."""

    def __init__(self, name: str, model: Path, tokenizer: Path) -> None:
        self.name = name
        self._tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the cores are shared
        self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])

    async def aclose(self) -> None:
        """Do nothing: the model stays loaded for the next search."""

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await asyncio.to_thread(self._embed, texts)

    def _embed(self, texts: list[str]) -> list[list[float]]:
        encoded = self._tokenizer.encode_batch(
            texts, padding=Padding(), truncation=Truncation(max_length=_MAX_TOKENS)
        )
        ids = np.array([each.ids for each in encoded])
        attention_mask = np.array([each.attention_mask for each in encoded])
        inputs = {"input_ids": ids, "attention_mask": attention_mask, "token_type_ids": np.zeros_like(ids)}
        accepted_inputs = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        output = self._session.run(None, accepted_inputs)[0]
        if output.ndim == 3:  # one vector for each token, which still need pooling
            output = (output * attention_mask[:, :, None]).sum(axis=1)
        vectors: list[list[float]] = output.tolist()
        return vectors


@cache
def load_model(name: str) -> OnnxEmbedder:
    """Load a model from a folder, or by its name on Hugging Face, from where it is downloaded once."""
    try:
        return OnnxEmbedder(name, _find_file(name, _MODEL_FILES), _find_file(name, ("tokenizer.json",)))
    except UsageError:
        raise
    except Exception as error:  # each library has errors of its own
        raise UsageError(
            f"PULLWRIGHT_EMBEDDING_MODEL: cannot load {name} ({type(error).__name__})."
        ) from None


def _find_file(name: str, files: tuple[str, ...]) -> Path:
    folder = Path(name).expanduser()
    found = (folder / file for file in files) if folder.is_dir() else _download_from_hub(name, files)
    if path := next((path for path in found if path.is_file()), None):
        return path
    raise UsageError(
        f"PULLWRIGHT_EMBEDDING_MODEL: found no {files[-1]} for {name}. "
        "Give a folder, or the name of an ONNX model on Hugging Face that this machine can reach."
    )


def _download_from_hub(name: str, files: tuple[str, ...]) -> Iterator[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    for offline in True, False:
        for file in files:
            with suppress(EntryNotFoundError, HfHubHTTPError, FileNotFoundError):
                yield Path(hf_hub_download(name, file, local_files_only=offline))
