pytest_plugins = [
    "tests.lab.cuda_rig",
    "tests.lab.data",
    "tests.lab.kubernetes",
    "tests.lab.prometheus",
    "tests.lab.search",
    "tests.lab.slurm",
    "tests.lab.smid",
    "tests.lab.tiers",
]
