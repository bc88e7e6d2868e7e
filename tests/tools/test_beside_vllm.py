"""The comparison's client, against a tiny Outrider."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "tools" / "benchmark"
TINY = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 64, "vocab_size": 512}
TINY |= {"num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 1}
TINY |= {"bos_token_id": 1, "eos_token_id": 2}


def run(build_dir, shapes, *setups):
    command = [
        sys.executable,
        BENCHMARK / "beside_vllm.py",
        "outrider",
        *setups,
        "--shapes",
        shapes,
    ]
    command += ["--program", build_dir / "bin" / "outrider", "--streams", "2", "--prompts"]
    return subprocess.run(command, capture_output=True, text=True)


def write_shape(folder, name, **keys):
    config = json.loads((BENCHMARK / "shapes" / name / "config.json").read_text())
    (folder / name).mkdir()
    (folder / name / "config.json").write_text(json.dumps(config | TINY | keys))


def test_each_setup_gets_a_line_of_rates(build_dir, tmp_path):
    write_shape(tmp_path, "8b", num_hidden_layers=8)
    write_shape(tmp_path, "8b-eagle3", draft_vocab_size=512)
    write_shape(tmp_path, "30b-a3b-fp8", num_experts=8, moe_intermediate_size=8)
    result = run(build_dir, tmp_path, "int4", "eagle3", "moe-fp8")
    assert result.returncode == 0, result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["setup"] for line in lines] == ["int4", "eagle3", "moe-fp8"]
    assert all(line.keys() == {"engine", "setup", "1", "2"} for line in lines)


def test_a_server_that_does_not_start_shows_its_log(build_dir, tmp_path):
    write_shape(tmp_path, "8b", architectures=["Unheard"])
    result = run(build_dir, tmp_path, "bf16")
    assert result.returncode == 1
    assert "did not start" in result.stderr
    assert "Unheard" in result.stderr
