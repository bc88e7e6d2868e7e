"""The manifest agrees with the program."""

import re
import subprocess

import yaml

from support.paths import ROOT


def test_the_pod_fits_the_command_that_it_runs(build_dir):
    deployment, *_ = yaml.safe_load_all((ROOT / "examples/kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    program, *arguments = container["command"] + container["args"]
    command = [build_dir / "bin" / program, *arguments, "--print-config"]
    config = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def field(name):
        return int(re.search(rf"\b{name}: (\d+)", config)[1])

    assert field("tensor_parallel_size") == container["resources"]["limits"]["nvidia.com/gpu"]
    assert field("port") == container["ports"][0]["containerPort"]
    sleep = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert sleep + field("shutdown_timeout_seconds") < pod["terminationGracePeriodSeconds"]
