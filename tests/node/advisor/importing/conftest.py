import pytest
from support.site_import import TextImporter


@pytest.fixture
def import_texts(tmp_path):
    return TextImporter(tmp_path)
