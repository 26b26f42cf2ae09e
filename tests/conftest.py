from hypothesis import HealthCheck, settings

# The first example may wait for the compiler, so nothing here depends on time.
settings.register_profile(
    "annidx",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("annidx")
