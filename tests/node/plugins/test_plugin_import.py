from roadword.node.plugins.plugin_import import guard_class


def test_class_annotations_are_not_guarded_as_a_method():
    class Interface:
        def get_count(self) -> int:
            return 0

    class Annotated(Interface):
        count: int = 3

        def get_count(self):
            return self.count

    assert Interface.__annotate__ is None  # reading it creates the attribute
    assert guard_class(Annotated, Interface, "plugin", None)().get_count() == 3
