"""The optional parts of an install."""

from importlib.util import find_spec

# Each with what it is for, and the modules that show it to be there.
EXTRAS = {
    "torch": (
        "timm, torchvision and torch.export models",
        ("torch", "torchvision", "timm", "onnxscript"),
    ),
    "tensorflow": ("frozen TensorFlow graphs", ("tensorflow", "tf2onnx")),
    "joblib": ("sweeps side by side", ("hydra_plugins.hydra_joblib_launcher",)),
    "slurm": ("sweeps on a cluster", ("hydra_plugins.hydra_submitit_launcher",)),
}


def install_command(extra: str) -> str:
    # By path: the package index has another project of this name.
    return f"pip install '.[{extra}]', in builder's checkout"


def missing_modules(extra: str) -> list[str]:
    return [
        name
        for name in EXTRAS[extra][1]
        if not (find_spec(name.partition(".")[0]) and find_spec(name))
    ]
