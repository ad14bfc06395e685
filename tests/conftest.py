pytest_plugins = [
    "tests.lab.data",
    "tests.lab.kubernetes",
    "tests.lab.prometheus",
    "tests.lab.search",
    "tests.lab.slurm",
    "tests.lab.smid",
    "tests.lab.tiers",
]
