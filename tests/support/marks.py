import pytest

on_all_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"], indirect=True)
on_two_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
on_both_caches = pytest.mark.parametrize("redis", ["django-redis", "builtin"], indirect=True)
with_and_without_redis = pytest.mark.parametrize("redis", ["django-redis", "none"], indirect=True)
