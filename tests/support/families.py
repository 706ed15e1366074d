"""A tiny model of any family, and a check of its layers that shares no code with the product."""

import contextlib
from collections import Counter, defaultdict

import soundfile
import torch

from probes.core.hardware import Hardware
from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.models.speech import SpeechEncoder
from probes.models.text import TextModel
from tests.support import sentence, tiny_tokenizer
from tests.support.speech import load, write_recording

DEPTH, WIDTH = 4, 32
_SIZES = {
    DEPTH: "num_hidden_layers num_layers n_layer n_layers encoder_layers num_encoder_layers "
    "num_blocks num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads",
    WIDTH: "hidden_size d_model n_embd dim emb_dim embedding_size embed_dim word_embed_proj_dim "
    "embedding_dim lru_width attention_hidden_size input_embedding_size intermediate_size d_ff "
    "ffn_dim encoder_ffn_dim decoder_ffn_dim d_inner moe_intermediate_size dim_ff ffn_hidden_size "
    "shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp "
    "expert_ffn_hidden_size dense_intermediate_size",
    16: "head_dim d_kv d_head dim_head kv_lora_rank q_lora_rank v_head_dim mamba_d_state "
    "hidden_size_per_layer_input linear_key_head_dim linear_value_head_dim global_head_dim "
    "mamba_chunk_size chunk_size kv_channels num_conv_pos_embeddings",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads decoder_layers num_decoder_layers num_experts_per_tok depth moe_k "
    "num_experts_per_token "
    "num_encoder_attention_heads num_decoder_attention_heads",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "num_kv_shared_layers",
    512: "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size entity_vocab_size",
}
SIZES = {key: size for size, keys in _SIZES.items() for key in keys.split()}
_NEEDED = (
    "head_dim",
    "num_key_value_heads",
    "num_experts_per_tok",
    "n_routed_experts",
    "vocab_size",
)
OWN_SETTINGS = {
    "dots1": {"n_shared_experts": 1},
    "esm": {"pad_token_id": 0},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "deberta-v2": {"conv_kernel_size": 3},
    "funnel": {"block_sizes": [2, 2], "architectures": ["FunnelModel"]},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "longformer": {"attention_window": 4},
    "led": {"attention_window": 4},
    "mamba2": {"num_heads": 4},
    "reformer": {"attn_layers": ["local"] * DEPTH, "axial_pos_embds_dim": [16, 16]},
    "xlstm": {"qk_dim_factor": 1.0, "hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(config):
    settings, saved = {}, config.to_dict()
    depth = getattr(config, "num_hidden_layers", None)
    for key, value in saved.items():
        if key in config.sub_configs and value:
            settings[key] = _shrunk(getattr(config, key)) | {"model_type": value.get("model_type")}
        elif key in SIZES and (type(value) is int or (value is None and key in _NEEDED)):
            settings[key] = SIZES[key]
        elif key.endswith("token_id") and type(value) is int and value >= 512:
            settings[key] = 0 if key == "pad_token_id" else 511
        elif key == "conv_dim":
            settings[key] = [16] * len(value)
        elif isinstance(value, list) and len(value) == depth and depth > DEPTH:
            last = [*value[: DEPTH - 1], value[-1]]
            settings[key] = [SIZES[key]] * DEPTH if key in SIZES else last
    if "qk_rope_head_dim" in saved:  # latent attention derives these
        settings = {k: v for k, v in settings.items() if k != "head_dim"}
    return settings


def save_family(folder, family, **settings):
    from transformers import AutoConfig, AutoModel

    small = _shrunk(AutoConfig.for_model(family)) | OWN_SETTINGS.get(family, {}) | settings
    config = AutoConfig.for_model(family, **small)
    with torch.device("meta"):
        size = sum(weight.numel() for weight in AutoModel.from_config(config).parameters())
    assert size < 60e6, "too large once shrunk"
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def encoder_for(folder, precision="fp32", **settings):
    model = TextModel(name=str(folder), **settings)
    return model.encoder(Workspace.at(), Hardware.choose("cpu", precision))


def block_states(model, family, inputs, depth):
    """The first block's input and each block's output, as they pass in a whole forward pass.

    The blocks are told by running: the first list whose members are called `depth` times.
    """
    seen = defaultdict(list)

    def states(value):
        value = value.hidden_states if family == "reformer" else value
        return (value if torch.is_tensor(value) else value[0]).clone()

    def watch(module, name):
        forward = module.forward

        def watched(*args, **named):
            given = next(
                v for v in (named.get("hidden_states"), *args, *named.values()) if v is not None
            )
            before = given.clone() if torch.is_tensor(given) else None
            output = forward(*args, **named)
            with contextlib.suppress(Exception):
                found = output["feature_map"] if family == "squeezebert" else states(output)
                seen[name].append((before, found))
            return output

        module.forward = watched

    for name, module in model.named_modules():
        if isinstance(module, torch.nn.ModuleList):
            for member in filter(None, module):
                watch(member, name.replace("H_module", "L_module"))
    with torch.no_grad():
        output = model(**inputs, output_hidden_states=True)
    if family in ("xlm", "flaubert"):  # no module is a block
        return list(output.hidden_states)
    lists = sorted((n for n in seen if len(seen[n]) >= depth), key=lambda name: name.count("."))
    calls = seen[next(name for name in lists if "conv" not in name)][:depth]
    if family == "hrm_text":  # it norms and mixes its states between two stacks
        return [calls[0][0], *(after for _, after in calls)]
    # Each layer but the last is taken where it enters the next block, unlike in the product.
    found = [*(before for before, _ in calls), calls[-1][1]]
    if family in ("xlnet", "fsmt"):
        return [each.transpose(0, 1) for each in found]
    if family == "cpmant":
        return [each[:, model.config.prompt_length :] for each in found]
    if family.startswith("gemma3n"):
        return [each[0] for each in found]
    return [each.mT for each in found] if family == "squeezebert" else found


def check_family(folder, model=None):
    """Every layer, read alone from a cut model or with the others, is what the blocks pass on."""
    from transformers import AutoModel, Wav2Vec2FeatureExtractor, WhisperFeatureExtractor

    encoder = encoder_for(folder)
    depth = encoder.shape().last_layer
    if isinstance(encoder, SpeechEncoder):
        split = load(test=write_recording(folder / "audio" / "a.wav")).splits["test"]
    else:
        split = Split("x", [sentence("a b c d"), sentence("e f g .")])
    found = []
    for layers in ([0], [1], range(depth + 1)):
        (chunk,) = encoder.encode(split, layers, Counter())
        found += chunk.layers.items()
    model = (model or AutoModel.from_pretrained(folder, dtype=torch.float32)).eval()
    family = model.config.model_type
    model.config.use_cache = model.config.get_text_config().use_cache = False
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    elif hasattr(model, "get_text_features"):
        model = model.text_model
    if isinstance(encoder, SpeechEncoder):
        whisper = family == "whisper"
        extractor = WhisperFeatureExtractor() if whisper else Wav2Vec2FeatureExtractor()
        sound = soundfile.read(folder / "audio" / "a.wav")[0]
        inputs = extractor(sound, sampling_rate=16000, return_tensors="pt")
        states = block_states(model, family, inputs, depth)
        centres = 320 * torch.arange(states[0].shape[1]) + (0 if whisper else 200)
        times = [(round(16000 * a), round(16000 * b)) for a, b in split.sentences[0].times]
        units = [(centres >= start) & (centres < end) for start, end in times]
        expected = [torch.stack([each[0, unit].mean(0) for unit in units]) for each in states]
    else:
        aligner = encoder.aligner
        aligned = aligner.align(split.sentences, Counter())
        ids = torch.tensor([aligner.prefix + each.ids + aligner.suffix for each in aligned])
        states = block_states(
            model, family, {"input_ids": ids, "attention_mask": ids * 0 + 1}, depth
        )
        expected = [
            each[:, len(aligner.prefix) :][:, aligned[0].starts].flatten(0, 1) for each in states
        ]
    for layer, vectors in found:
        assert vectors.shape == expected[layer].shape, f"layer {layer} has another shape"
        error = (vectors - expected[layer]).norm() / expected[layer].norm()
        assert error < 1e-4, f"layer {layer} is off by {error:.2%}"
