"""Compares Besra with Kaldi's nnet3-compute and nnet-forward, which must be on the PATH.

Kaldi writes each network, in its binary and its text form, and the compressed features.
"""
# ruff: noqa: E501

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from bare_run import BESRA, compare, finish

TDNN = """input-node name=input dim=8
input-node name=ivector dim=3
component name=a type=NaturalGradientAffineComponent input-dim=27 output-dim=16
component-node name=a component=a input=Append(Offset(input, -2), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))
component name=b type=RectifiedLinearComponent dim=16
component-node name=b component=b input=a
component name=c type=NormalizeComponent dim=16 block-dim=8 add-log-stddev=true target-rms=0.5
component-node name=c component=c input=b
component name=d type=TdnnComponent input-dim=18 output-dim=16 time-offsets=-3,0,2 use-bias=false
component-node name=d component=d input=c
component name=e type=BatchNormComponent dim=16 block-dim=8 target-rms=2
component-node name=e component=e input=Sum(Scale(0.66, b), d)
component name=f type=PnormComponent input-dim=32 output-dim=4
component-node name=f component=f input=Append(e, IfDefined(Offset(d, -4)))
component name=g type=PermuteComponent column-map=2,0,3,1
component-node name=g component=g input=f
component name=h type=LinearComponent input-dim=4 output-dim=6
component-node name=h component=h input=g
component name=i type=ElementwiseProductComponent input-dim=6 output-dim=3
component-node name=i component=i input=h
component name=j type=LogSoftmaxComponent dim=3
component-node name=j component=j input=i
output-node name=output input=j
"""
LSTM = """input-node name=input dim=8
component name=w type=NaturalGradientAffineComponent input-dim=21 output-dim=20
component-node name=w component=w input=Append(Offset(input, -1), Offset(input, 2), IfDefined(Offset(m, DELAY)))
component name=n type=LstmNonlinearityComponent cell-dim=5
component-node name=n component=n input=Append(w, IfDefined(Offset(c, DELAY)))
component name=t type=BackpropTruncationComponent dim=10 scale=0.85
component-node name=t component=t input=n
dim-range-node name=c input-node=t dim-offset=0 dim=5
dim-range-node name=m input-node=t dim-offset=5 dim=5
output-node name=output input=Offset(n, 2)
"""
NNET1 = """<NnetProto>
<Splice> <InputDim> 8 <OutputDim> 24 <BuildVector> -1:1 </BuildVector>
<AddShift> <InputDim> 24 <OutputDim> 24 <InitParam> 0.5
<Rescale> <InputDim> 24 <OutputDim> 24 <InitParam> 2
<AffineTransform> <InputDim> 24 <OutputDim> 10 <ParamStddev> 0.3
<Sigmoid> <InputDim> 10 <OutputDim> 10
<LstmProjected> <InputDim> 10 <OutputDim> 6 <CellDim> 7 <ParamRange> 1
<BlstmProjected> <InputDim> 6 <OutputDim> 8 <CellDim> 5 <ParamRange> 1
<LinearTransform> <InputDim> 8 <OutputDim> 4 <ParamStddev> 2
<Softmax> <InputDim> 4 <OutputDim> 4
</NnetProto>
"""


def shell(command):
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    return result.stdout


def numbers_in(ark):
    words = shell(f"copy-matrix ark:{ark} ark,t:-").split()
    return np.array([float(word) for word in words if word not in ["[", "]", "short", "long"]])


def write_archives():
    rng = np.random.default_rng(1)
    features, ivectors = "", ""
    for key, frames in [("short", 2), ("long", 40)]:
        rows = "\n".join(" ".join(map(str, row)) for row in rng.normal(size=(frames, 8)))
        features += f"{key} [\n{rows} ]\n"
        ivectors += f"{key} [ {' '.join(map(str, rng.normal(size=3)))} ]\n"
    Path("text.ark").write_text(features)
    Path("ivectors.ark").write_text(ivectors)
    shell("copy-feats --compress=true ark:text.ark ark:x.ark")


def check(name, copy, inputs=""):
    for binary in ["true", "false"]:
        shell(f"{copy} --binary={binary} model copied")
        shell(f"{BESRA} run copied --input x.ark {inputs} --output-dir .")
        compare(f"{name} binary={binary}", numbers_in("0.ark"), numbers_in("y.ark"))


def main():
    write_archives()
    for name, config in [
        ("TDNN", TDNN),
        *[(f"LSTM {d}", LSTM.replace("DELAY", d)) for d in ["-1", "-3", "2"]],
    ]:
        Path("config").write_text(config)
        shell("nnet3-init config - | nnet3-copy --binary=false - text")
        # A batch norm that was never trained has no statistics.
        text = Path("text").read_text().replace("<Count> 0 <StatsMean>", "<Count> 9 <StatsMean>")
        text = text.replace("<StatsMean>  [ 0 0", "<StatsMean> [ 1 -2")
        Path("model").write_text(
            text.replace("<StatsVar>  [" + " 0" * 8, "<StatsVar> [" + " 3" * 8)
        )
        ivectors = "ivector" in config
        option = "--ivectors=ark:ivectors.ark" * ivectors
        shell(
            f"nnet3-compute --use-gpu=no --frames-per-chunk=40 {option} model ark:x.ark ark:y.ark"
        )
        check(name, "nnet3-copy", "--input ivectors.ark" * ivectors)
    Path("config").write_text(NNET1)
    shell("nnet-initialize config model && nnet-forward model ark:x.ark ark:y.ark")
    check("nnet1", "nnet-copy")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
    finish()
