from support.browser_fixtures import browser, complaints, tab  # noqa: F401
