"""Turn an official GLIP-T or GLIP-L checkpoint into a folder for `--config.pretrained.glip`."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError


def main() -> None:
    parser = command_parser("skvg_jax.convert", __doc__)
    parser.add_argument("--glip", type=Path, required=True, metavar="FILE.pth")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    arguments = parser.parse_args()
    if (arguments.out / "model.safetensors").exists():
        raise UserError(f"{arguments.out} already holds weights. Choose another --out.")

    from data_pipelines.common.outputs import check_outputs
    from skvg_jax.config import load_config
    from skvg_jax.core.parameters import parameters_of
    from skvg_jax.inference.initialise import abstract_network
    from skvg_jax.weights.files import read_pytorch
    from skvg_jax.weights.glip import write_converted

    check_outputs({"--out": arguments.out / "model.safetensors"}, [arguments.glip])
    tensors = read_pytorch(arguments.glip)
    is_large = any(".layers.2.blocks.17." in name for name in tensors)
    network = abstract_network(load_config("levilm:large" if is_large else "levilm:tiny"))
    write_converted(tensors, parameters_of(network), arguments.out, str(arguments.glip))
    print(arguments.out)


if __name__ == "__main__":
    run_command(main)
