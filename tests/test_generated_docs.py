def test_baselines_page_matches_results():
    from scripts.baselines_page import DOCS, page

    assert (DOCS / "baselines.md").read_text(encoding="utf-8") == page()


def test_config_reference_matches_schema():
    from scripts.config_reference import PAGE, render_page

    assert PAGE.read_text(encoding="utf-8") == render_page()
