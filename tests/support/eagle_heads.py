"""Tiny random EAGLE heads, computed by code that is not Outrider's, in each published layout."""

import json

import safetensors.torch
import torch
import transformers
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig

VOCABULARY = 4500
HIDDEN = 128
LAYERS = 8
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "tie_word_embeddings": False,
}


def randomize(model):
    """The stock values, with zero biases, unit norms and flat attention, would hide mistakes."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 2:
            torch.nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)
        else:
            torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=0.3)
        # So that every layout can store them without rounding.
        parameter.data = parameter.data.bfloat16().half().float()
    return model.eval().requires_grad_(False)


def make_target():
    """Its RoPE is not that of any head."""
    torch.manual_seed(0)
    rope = {"rope_type": "default", "rope_theta": 500000.0}
    config = transformers.LlamaConfig(
        **SHAPE, num_hidden_layers=LAYERS, max_position_embeddings=4096, rope_parameters=rope
    )
    return randomize(transformers.LlamaForCausalLM(config))


def target_states(target, text):
    """The input of each layer, the last one's output, and that after the final norm."""
    last = []
    hook = target.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0]))
    states = target.model(torch.tensor([text]), output_hidden_states=True).hidden_states
    hook.remove()
    return [*states[:-1], last[0], states[-1]]


class Eagle3:
    """The speculators package's head. `taps` are indexes of target_states."""

    def __init__(self, target, taps=(2, 4, 5), family="Llama", size=2500, layer=None, **flags):
        torch.manual_seed(1)
        self.taps = list(taps)
        self.layer = SHAPE | {"num_hidden_layers": 1, "max_position_embeddings": 64} | (layer or {})
        config = getattr(transformers, f"{family}Config")(**self.layer)
        config._attn_implementation = "eager"
        self.model = Eagle3DraftModel(
            Eagle3SpeculatorConfig(
                transformer_layer_config=config,
                draft_vocab_size=size,
                eagle_aux_hidden_state_layer_ids=self.taps,
                **flags,
            )
        )
        self.model.fc = torch.nn.Linear(len(taps) * HIDDEN, config.hidden_size, bias=False)
        randomize(self.model)
        self.ids = torch.randperm(VOCABULARY)[:size].sort().values
        if size < VOCABULARY:
            self.model.d2t.copy_(self.ids - torch.arange(size))
            self.model.t2d[self.ids] = True
        if config.hidden_size == HIDDEN:
            self.model.embed_tokens.weight.copy_(target.model.embed_tokens.weight)

    def logits(self, states, text, guesses):
        """After the text and after each guess, by the target's ids."""
        tokens = torch.tensor([text[1:] + guesses])
        features = torch.cat([states[tap][:, : len(text) - 1] for tap in self.taps], dim=-1)
        features = torch.nn.functional.pad(features, (0, 0, 0, len(guesses)))
        rows = []
        hook = self.model.lm_head.register_forward_hook(
            lambda _, __, logits: rows.append(logits[0, len(text) - 2])
        )
        with torch.compiler.set_stance("force_eager"):
            self.model(features, tokens, torch.zeros_like(tokens), ttt_steps=len(guesses) + 1)
        hook.remove()
        spread = torch.full((len(rows), VOCABULARY), -torch.inf)
        spread[:, self.ids] = torch.stack(rows)
        return spread

    def tensors(self, first_layer="layers.0.", without=()):
        return {
            name.replace("layers.0.", first_layer): tensor
            for name, tensor in self.model.state_dict().items()
            if not name.startswith(("verifier_", *without))
        }

    def flat_config(self, architecture, **keys):
        """With no RoPE keys, as SafeAILab's."""
        extra = {"draft_vocab_size": len(self.ids), "rms_norm_eps": 1e-6, "model_type": "llama"}
        return {"architectures": [architecture]} | self.layer | extra | keys


class Eagle1(torch.nn.Module):
    """transformers' Llama with no first and no final norm, behind `fc`."""

    def __init__(self, target, bias, layers=1):
        super().__init__()
        torch.manual_seed(1)
        self.config = SHAPE | {"num_hidden_layers": layers, "attention_bias": bias, "bias": bias}
        self.fc = torch.nn.Linear(2 * HIDDEN, HIDDEN, bias=bias)
        self.body = transformers.LlamaModel(transformers.LlamaConfig(**self.config))
        self.body.layers[0].input_layernorm = self.body.norm = torch.nn.Identity()
        randomize(self)
        self.body.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
        self.output = target.lm_head.weight.data

    def logits(self, states, text, guesses):
        features = states[-1][:, : len(text) - 1]
        for step in range(len(guesses) + 1):
            embedded = self.body.embed_tokens(torch.tensor([text[1:] + guesses[:step]]))
            mixed = self.fc(torch.cat([embedded, features], dim=-1))
            last = self.body(inputs_embeds=mixed).last_hidden_state[:, -1:]
            features = torch.cat([features, last], dim=1)
        return features[0, len(text) - 1 :] @ self.output.T

    def tensors(self):
        return {name.removeprefix("body."): tensor for name, tensor in self.state_dict().items()}


def write(folder, config, tensors, dtype=torch.float32, pickled=False):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: t.to(dtype) if t.is_floating_point() else t for name, t in tensors.items()}
    if pickled:
        torch.save(tensors, folder / "pytorch_model.bin")
    else:
        safetensors.torch.save_file(tensors, folder / "model.safetensors")


# Each of these writes a head for `target` to `folder`, and returns it.


def speculators(target, folder, **options):
    head = Eagle3(target, **options)
    head.model.save_pretrained(folder)
    return head


def safeailab3(target, folder):
    head = Eagle3(target)
    config = head.flat_config("LlamaForCausalLM", num_hidden_layers=40)
    write(folder, config, head.tensors("midlayer.", ["embed_tokens"]), torch.half, pickled=True)
    return head


def safeailab3_wider(target, folder):
    head = Eagle3(target, layer={"hidden_size": 192})
    config = head.flat_config("LlamaForCausalLM", target_hidden_size=HIDDEN)
    write(folder, config, head.tensors("midlayer."), pickled=True)
    return head


def specforge(target, folder):
    head = Eagle3(target, taps=(3, 6, 8), fc_norm=True, norm_output=True)
    nested = {"eagle_aux_hidden_state_layer_ids": [2, 5, 7], "use_aux_hidden_state": True}
    config = head.flat_config(
        "LlamaForCausalLMEagle3", eagle_config=nested, fc_norm=True, norm_output=True
    )
    write(folder, config, head.tensors("midlayer.", ["embed_tokens"]))
    return head


def modelopt(target, folder):
    """It lists its taps in the order of a Python set, and has no output matrix."""
    head = Eagle3(target, taps=(2, 4, 7), size=VOCABULARY)
    head.model.lm_head.weight.copy_(target.lm_head.weight)
    nested = {"eagle_aux_hidden_state_layer_ids": [1, 6, 3], "use_aux_hidden_state": True}
    config = head.flat_config("LlamaForCausalLMEagle3", eagle_config=nested)
    write(folder, config, head.tensors("midlayer.", ["embed_tokens", "lm_head"]))
    return head


def without_fc(target, folder):
    head = Eagle3(target, taps=[-1])
    head.model.fc = torch.nn.Identity()
    config = head.flat_config("LlamaForCausalLM", eagle_config={"use_aux_hidden_state": False})
    write(folder, config, head.tensors("midlayer."))
    return head


def angelslim(target, folder):
    rope = {"rope_type": "default", "rope_theta": 1000000.0}
    head = Eagle3(target, layer={"head_dim": 80, "rope_parameters": rope})
    head.model.embed_tokens.weight.neg_()
    config = head.flat_config(
        "Eagle3LlamaForCausalLM", model_type="qwen3", tie_word_embeddings=True, sliding_window=None
    )
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    write(folder, config, head.tensors("midlayer."))
    return head


def deepspec(target, folder):
    head = Eagle3(target, taps=(1, 3, 4, 6, 8), family="Qwen3", size=VOCABULARY)
    config = head.flat_config("Qwen3Eagle3Model", target_layer_ids=[0, 2, 3, 5, 7])
    write(folder, config, head.tensors())
    return head


def eagle1_with_output(target, folder):
    head = Eagle1(target, bias=False)
    head.output = -head.output
    write(folder, head.config, head.tensors() | {"lm_head.weight": head.output})
    return head


def safeailab1(target, folder, **options):
    head = Eagle1(target, **options)
    config = {"architectures": ["LlamaForCausalLM"]} | head.config
    write(folder, config, head.tensors(), pickled=True)
    return head
