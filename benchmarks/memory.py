"""A training step's peak memory on each device under `fsdp`, from the compiled program."""

from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("benchmarks.memory", __doc__, overrides=True)
    parser.add_argument("--config", default="kevili", metavar="FILE[:VARIANT]")
    parser.add_argument("--devices", type=int, nargs="+", default=(1, 2, 8))
    arguments, overrides = parser.parse_known_args()

    import jax
    import numpy as np

    from data_pipelines.batching.batch import Shape, empty_batch
    from skvg_jax.config import load_config
    from skvg_jax.core import sharding
    from skvg_jax.core.parameters import parameters_of
    from skvg_jax.inference.initialise import abstract_network
    from skvg_jax.training.optimizer import make_optimizer
    from skvg_jax.training.state import state_shapes
    from skvg_jax.training.step import make_train_step

    jax.config.update("jax_num_cpu_devices", max(arguments.devices))
    config = load_config(arguments.config, overrides)
    network = abstract_network(config)
    optimizer = make_optimizer(parameters_of(network), 1000, config.optimizer)
    # One query a device, on the smallest canvas, so that the weights are most of it.
    shape = Shape(min(config.data.canvases), 1, 1, *((0, 96) if config.data.prompt else (88, 16)))
    for devices in arguments.devices:
        mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:devices], (1, -1)), sharding.AXES)
        state = state_shapes(parameters_of(network), optimizer, mesh)
        inputs = empty_batch(shape, devices), np.zeros(devices, np.int32), np.float32(1)
        step = make_train_step(network, optimizer, mesh, 1).lower(state, *inputs, config.remat)
        memory = step.compile().memory_analysis()
        held, working = memory.argument_size_in_bytes / 1e6, memory.temp_size_in_bytes / 1e6
        print(f"{devices} devices: {held + working:.0f} MB, of which {held:.0f} state", flush=True)


if __name__ == "__main__":
    run_command(main)
