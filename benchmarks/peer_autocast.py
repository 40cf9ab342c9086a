"""ModelOpt AutoCast to FP16, with one sample. Runs in the peers' environment.

python peer_autocast.py SOURCE TARGET
"""

import sys

import onnx
from modelopt.onnx.autocast import convert_to_mixed_precision

if __name__ == "__main__":
    source, target = sys.argv[1:]
    onnx.save(
        convert_to_mixed_precision(source, "fp16", keep_io_types=True, providers=["cpu"]), target
    )
