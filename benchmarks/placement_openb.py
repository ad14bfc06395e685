"""The share of GPUs that each policy allocates on Alibaba's openb trace."""

from statistics import mean, stdev

import click

from benchmarks.placement_data import data_folder
from smid.placement.scoring.values import Policy
from tests.simulation.openb import MIXES, TARGETS, run


@click.command(help=__doc__)
@click.option("--mix", "mixes", type=click.Choice(MIXES), multiple=True, default=MIXES)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([*map(str, Policy), "best-fit"]),
    multiple=True,
    default=["compact", "best-fit"],
)
@click.option("--seeds", type=click.IntRange(2), default=10)
@click.option("--first-seed", default=0)
def main(mixes: list[str], policies: list[str], seeds: int, first_seed: int) -> None:
    print(f"{'mix':12} {'policy':9} allocated   s.d.  8-GPU pods  target")
    for mix in mixes:
        for policy in policies:
            runs = [run(data_folder(), mix, policy, first_seed + seed) for seed in range(seeds)]
            shares, large = zip(*runs, strict=True)
            target = TARGETS.get(mix, "") if policy == "compact" else ""
            figures = f"{mean(shares):8.2f}% {stdev(shares):6.2f} {mean(large):10.1f}%"
            print(f"{mix:12} {policy:9} {figures}  {target}", flush=True)


if __name__ == "__main__":
    main()
