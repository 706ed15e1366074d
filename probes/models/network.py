"""A transformer, whole with its LM head, or cut off after the deepest layer that is wanted."""

import contextlib
import logging
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from probes.core.errors import ProbesError, first_line
from probes.core.hardware import Hardware
from probes.models.base import Shape, upload
from probes.models.blocks import (
    UNUSED_WEIGHTS,
    block_list,
    find_blocks,
    hooked,
    is_encoder,
    lists_of,
    reader_of,
    stack_config,
)
from probes.models.checkpoint import Checkpoint, quiet_transformers
from probes.models.drawing import Redrawing
from probes.models.loaded import Loaded

log = logging.getLogger(__name__)

# The share of free memory that weights may take; activations need the rest.
WEIGHT_SHARE = 0.8
# These pad their own input, after its last token.
_PADDING_FAMILIES = ("big_bird", "bigbird_pegasus", "led", "longformer", "pegasus_x", "reformer")
# In these, tokens meet only in attention, which obeys a ready-made mask. Each is tested.
MASKED_FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert", "electra")
CAUSAL_FAMILIES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
_LONGEST_PADDED = 512  # well short of where rotary angles start to depend on the length
_NOR_SPEECH = "nor a speech model of the wav2vec 2.0, HuBERT, WavLM or Whisper families"


class _DeepEnough(Exception):
    """Ends a forward pass once the last wanted layer has been seen."""


def read_config(checkpoint: Checkpoint) -> Any:
    from transformers import AutoConfig

    return checkpoint.load(AutoConfig)


def read_shape(checkpoint: Checkpoint) -> Shape:
    with _supported(checkpoint):
        config = stack_config(read_config(checkpoint))
        if not hasattr(config, "hidden_size"):
            raise _unreadable(checkpoint, f"is not a text model of one width, {_NOR_SPEECH}")
        return Shape(int(config.hidden_size), int(config.num_hidden_layers))


def site_width(checkpoint: Checkpoint, site: str, sample: dict[str, Tensor]) -> int:
    """The width of a module's output, from one block with blank weights: none is downloaded."""
    config = read_config(checkpoint)
    config.use_cache = stack_config(config).use_cache = False
    outline = _outline(checkpoint, config, torch.float32)
    blocks, inner = find_blocks(outline), find_blocks(outline, site)[1]
    if unwanted := block_list(outline):
        del unwanted[1:]
    model, shapes = reader_of(outline).to_empty(device="cpu").eval(), []

    def measure(states: Any) -> None:
        shapes.append(tuple(getattr(states, "shape", ())))

    def stop(states: Tensor) -> None:
        raise _DeepEnough

    with (
        torch.no_grad(),
        hooked(blocks, 0, measure),
        hooked([inner], 0, measure),
        hooked([replace(inner, turn=1)], 0, measure),  # a second call would be ambiguous
        hooked(blocks, 1, stop),
        _supported(checkpoint),
        contextlib.suppress(_DeepEnough),
    ):
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.zero_()
        model(**sample)
    if len(shapes) != 2 or shapes[1][:-1] != shapes[0][:-1]:
        raise ProbesError(
            f"model.site={site} does not give one vector for each token in {checkpoint.name}. "
            "Choose the module that holds it, or block."
        )
    return int(shapes[1][-1])


def count_parameters(checkpoint: Checkpoint) -> int:
    outline = _outline(checkpoint, read_config(checkpoint), torch.float32)
    return sum(weight.numel() for weight in reader_of(outline).parameters())


def count_stacks(checkpoint: Checkpoint) -> int:
    """How many towers are as deep as the one that is read, itself included."""
    outline = _outline(checkpoint, read_config(checkpoint), torch.float32)
    return len(lists_of(reader_of(outline), read_shape(checkpoint).last_layer))


def count_positions(checkpoint: Checkpoint) -> int | None:
    """How many tokens the model can read at once, if its config sets a limit."""
    config = read_config(checkpoint)
    positions = getattr(stack_config(config), "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    for name, module in _outline(checkpoint, config, torch.float32).named_modules():
        padding = getattr(module, "padding_idx", None)
        if name.endswith("position_embeddings") and padding is not None:
            return int(positions - padding - 1)  # RoBERTa's family counts on from there
    return int(positions)


def is_out_of_memory(error: Exception) -> bool:
    # The CPU's and Apple's allocators raise a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory")
    known = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return known or any(phrase in str(error) for phrase in phrases)


@contextlib.contextmanager
def _supported(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except Exception as error:  # each of hundreds of architectures fails in its own way
        if isinstance(error, ProbesError) or is_out_of_memory(error):
            raise
        if isinstance(error, ImportError):  # such as timm, for Gemma 3n's vision tower
            message = f"{checkpoint.name} needs another package ({first_line(error)}). Install it."
            raise ProbesError(message) from None
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise _unreadable(checkpoint, f"cannot be run as one stack of layers ({cause})") from error


def _unreadable(checkpoint: Checkpoint, fault: str) -> ProbesError:
    return ProbesError(
        f"{checkpoint.name} {fault}. Choose another model, or bring its vectors in with model=hdf5."
    )


def head_kind(config: Any) -> str | None:
    """Either "masked" or "causal", or None for a model that has neither kind of LM head."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    if is_encoder(config):
        return None
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return "masked"
    return "causal" if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING else None


def _build(config: Any, dtype: torch.dtype, head: str | None = None) -> Any:
    import transformers

    if head:
        auto = getattr(transformers, f"AutoModelFor{head.capitalize()}LM")
        return auto.from_config(config, dtype=dtype, trust_remote_code=False)
    name = (config.architectures or [""])[0]
    if name.endswith("EncoderModel") and not config.is_encoder_decoder:
        return getattr(transformers, name)._from_config(config, dtype=dtype)
    return transformers.AutoModel.from_config(config, dtype=dtype, trust_remote_code=False)


def _outline(
    checkpoint: Checkpoint, config: Any, dtype: torch.dtype, head: str | None = None
) -> Any:
    """The model's modules and shapes, with no memory behind them."""
    with _supported(checkpoint), torch.device("meta"):
        return _build(config, dtype, head)


class Network:
    """Hooks read the layers, so blocks after `deepest` are neither loaded nor run.

    With `head`, the whole model is loaded, and `run` gives its logits.
    `hooked(network.blocks, ...)` edits a layer on the way, at `site`, which is `width` wide.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        deepest: int,
        hardware: Hardware,
        random_seed: int | None = None,
        head: bool = False,
        site: str = "block",
        width: int | None = None,
    ) -> None:
        self.checkpoint, self.hardware, self.random_seed = checkpoint, hardware, random_seed
        shape, config = read_shape(checkpoint), read_config(checkpoint)
        self.deepest, self.site = shape.last_layer if head else deepest, site
        self.width = width or shape.width
        self.head = head_kind(config) if head else None
        if head and not self.head:
            raise ProbesError(
                f"{checkpoint.name} has no causal or masked LM head, so it gives no probabilities "
                "of words. Use a probe on a model such as gpt2 or bert-base."
            )
        config.use_cache = stack_config(config).use_cache = False
        self.pads = config.model_type in _PADDING_FAMILIES
        self._running: Callable[[], AbstractContextManager[Any]] = torch.inference_mode
        if isinstance(checkpoint, Loaded) and random_seed is None:
            model, self._running = checkpoint.model, checkpoint.running
            self.blocks, self.hardware = find_blocks(model, site), checkpoint.hardware
            if head and model.get_output_embeddings() is None:
                raise ProbesError(
                    f"A {type(model).__name__} has no LM head. "
                    f"Load it with AutoModelFor{str(self.head).capitalize()}LM."
                )
        else:
            outline = _outline(checkpoint, config, hardware.dtype, self.head)
            build = self._load_weights if random_seed is None else self._draw_weights
            with _supported(checkpoint):
                model = build(outline, config).eval()
        self.model = model if head else reader_of(model)

    @cached_property
    def longest_padded(self) -> int:
        """Up to how many tokens a batch may be padded with `mask`, and give the same vectors."""
        config = self.model.config
        causal = config.model_type in CAUSAL_FAMILIES and getattr(config, "is_causal", True)
        masked = config.model_type in MASKED_FAMILIES and not getattr(config, "is_decoder", False)
        altered = isinstance(self.checkpoint, Loaded) and self.checkpoint.is_altered()
        if (
            altered
            or not (causal or masked)
            or config._attn_implementation not in ("sdpa", "eager")
        ):
            return 0
        window = getattr(config, "sliding_window", None) or _LONGEST_PADDED
        return int(min(_LONGEST_PADDED, window, config.max_position_embeddings))

    def mask(self, lengths: Sequence[int]) -> Tensor:
        """What to add to the attention scores of rows padded on the right, (batch, 1, n, n).

        From a mask of ones and zeros, transformers would make this after waiting for the device.
        """
        device, dtype = self.hardware.device, self.hardware.dtype
        places = torch.arange(size := max(lengths), device=device)
        hidden = places >= upload(torch.tensor(lengths), device)[:, None, None, None]
        if self.model.config.model_type in CAUSAL_FAMILIES:
            hidden = hidden | (places > places[:, None])
        mask = torch.zeros(len(lengths), 1, size, size, dtype=dtype, device=device)
        return mask.masked_fill_(hidden, torch.finfo(dtype).min)

    def __call__(self, inputs: dict[str, Tensor], layers: Sequence[int]) -> dict[int, Tensor]:
        """The states of each layer, (batch, tokens, width)."""
        found = self.read(inputs, layers)
        for layer in layers:
            shape = tuple(found[layer].shape) if layer in found else ()
            wanted = (1, *shape[1:2], self.width)  # one clip, whose frames its caller counts
            if "input_ids" in inputs:
                batch, tokens = inputs["input_ids"].shape
                wanted = (batch, max(tokens, *shape[1:2]) if self.pads else tokens, self.width)
            if shape != wanted:
                raise _unreadable(
                    self.checkpoint,
                    f"does not have one vector for each token at layer {layer}: "
                    f"its states have the shape {shape}, not {wanted}",
                )
        return found

    def read(self, inputs: dict[str, Tensor], layers: Sequence[int]) -> dict[int, Tensor]:
        """Whatever passes these layers, unchecked."""
        found: dict[int, Tensor] = {}

        def keep(layer: int, states: Tensor) -> None:
            # Some blocks add the residual to a module's output in place.
            found[layer] = states if self.site == "block" else states.clone()
            if layer == max(layers):
                raise _DeepEnough

        with contextlib.ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(hooked(self.blocks, layer, partial(keep, layer)))
            self.run(inputs)
        return found

    def run(self, inputs: dict[str, Tensor], **options: Any) -> Any:
        reads = getattr(self.model, "main_input_name", None)
        if reads in ("input_features", "input_values") and reads not in inputs:
            raise _unreadable(self.checkpoint, f"is not a text model, {_NOR_SPEECH}")
        device = self.hardware.device
        placed = {
            name: upload(value, device).to(
                self.hardware.dtype if value.is_floating_point() else value.dtype
            )
            for name, value in inputs.items()
        }
        with self._running(), _supported(self.checkpoint), contextlib.suppress(_DeepEnough):
            return self.model(**placed, **options)

    def _draw_weights(self, outline: Any, config: Any) -> Any:
        """All are drawn, so that a block's weights do not depend on how many blocks are kept."""
        self._cut(outline)
        # Past this, the system would kill the process, and a whole sweep with it.
        needed = sum(weight.numel() * weight.element_size() for weight in outline.parameters())
        if needed > (free := self.hardware.free_bytes()):
            raise ProbesError(
                f"control=random_init needs {needed / 1e9:.1f} GB for {self.checkpoint.name} up to "
                f"layer {self.deepest}, and {self.hardware.device} has {free / 1e9:.1f} GB free. "
                "Use a larger device or precision=bf16, or control=embeddings or projection."
            )
        weights = Redrawing()
        with torch.random.fork_rng(devices=[]), weights.building():
            torch.manual_seed(self.random_seed)
            model = _build(config, torch.float32, self.head)
        self._cut(model)
        return weights.place(model, self.hardware.device, self.hardware.dtype)

    def _cut(self, model: nn.Module) -> None:
        """Find the blocks while they are all there, and drop those that are not wanted."""
        self.blocks = find_blocks(model, self.site)[: self.deepest + 1]
        # An adapter is held to all its weights, so it needs every block.
        if (blocks := block_list(model)) and not self.checkpoint.adapter:
            del blocks[max(1, self.deepest) :]

    def _load_weights(self, outline: Any, config: Any) -> Any:
        architecture = type(outline)
        self._cut(outline)
        # transformers keeps this class for ever, so it must not lead to the weights.
        cut = weakref.WeakMethod(self._cut)

        # Cut after building, not in the config: some models scale blocks by their number.
        def build_and_cut(model: Any, *args: Any, **named: Any) -> None:
            architecture.__init__(model, *args, **named)
            cut()(model)  # type: ignore[misc]

        namespace = {"__init__": build_and_cut, "__module__": architecture.__module__}
        model, report = self.checkpoint.load(
            type(architecture.__name__, (architecture,), namespace),
            config=config,
            dtype=self.hardware.dtype,
            output_loading_info=True,
            use_safetensors=True if self.checkpoint.checksum else None,
            **self._placement(outline),
        )
        missing = sorted(key for key in report["missing_keys"] if not _is_unused(key, config))
        if getattr(model, "_hf_peft_config_loaded", False):
            raise ProbesError(
                f"{self.checkpoint.name} holds both a whole model and an adapter. "
                "Put each in a folder of its own, and name the one that you mean."
            )
        if self.checkpoint.adapter:
            missing += _add_adapter(model, self.checkpoint.adapter)
            self._cut(model)  # the adapter has wrapped some modules, which may be the site
        if missing:
            raise ProbesError(
                f"{self.checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}, which "
                "would be random. Check that its weights and its config.json belong together."
            )
        return model

    def _placement(self, outline: nn.Module) -> dict[str, Any]:
        """One device if the weights fit; else accelerate spreads them over GPUs, RAM and disk."""
        size = sum(weight.numel() * weight.element_size() for weight in outline.parameters())
        device, room = self.hardware.device, int(WEIGHT_SHARE * self.hardware.free_bytes())
        if size <= room:
            return {"device_map": {"": device}}
        log.info("The model does not fit on %s, so parts of it are placed elsewhere.", device)
        self._offload = tempfile.TemporaryDirectory(prefix="probes-offload-")
        placement: dict[str, Any] = {"device_map": "auto", "offload_folder": self._offload.name}
        if device.type == "cpu":
            placement["max_memory"] = {"cpu": room}
        return placement


def _is_unused(key: str, config: Any) -> bool:
    if config.is_encoder_decoder and key.startswith("decoder."):
        return True
    return any(name in key for name in UNUSED_WEIGHTS)


def _add_adapter(model: Any, adapter: Checkpoint) -> list[str]:
    """Put a PEFT adapter's layers into `model`, and return the weights that its file lacks."""
    from peft import PeftConfig, PeftModel
    from safetensors import safe_open

    with safe_open(f"{adapter.name}/adapter_model.safetensors", "pt") as file:
        names = file.keys()
    # An adapter that was trained under a head has the body's name in the name of each weight.
    body, holder = f"base_model.model.{model.base_model_prefix}.", model
    if model.base_model is model and any(name.startswith(body) for name in names):
        holder = nn.ModuleDict({model.base_model_prefix: model})
        holder.config, holder.get_input_embeddings = model.config, model.get_input_embeddings
    config = PeftConfig.from_pretrained(adapter.name)
    config.task_type = None
    report = PeftModel(holder, config).load_adapter(adapter.name, "default", torch_device="cpu")
    stray = [key for key in report.unexpected_keys if key.startswith(body)]
    if stray := [key for key in stray if not _is_unused(key, model.config)]:
        raise ProbesError(
            f"The adapter {adapter.name} has weights that its base model has no place for, such as "
            f"{stray[0]}. Check base_model_name_or_path in its adapter_config.json."
        )
    return list(report.missing_keys)
