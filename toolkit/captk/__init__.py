import captk_engines  # noqa
