from docs.operator_table import PAGE, page


def test_the_operator_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python docs/operator_table.py"
