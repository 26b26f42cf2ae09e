"""scikit-learn's estimator protocol, for a dataclass of settings. Only the tags import it."""

import sys
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

from annidx.errors import InputError, NotFittedError


@dataclass(eq=False)
class Classifier:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Read the settings, as in scikit-learn.

        Args:
            deep: It changes nothing, since no setting is an estimator.

        Returns:
            The settings, by name.

        Examples:
            >>> model.get_params()["k"]
            3
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change some settings, as in scikit-learn.

        Args:
            **params: The new values, by name. They are checked when they are next used.

        Returns:
            The model.

        Examples:
            >>> model.set_params(k=1).k
            1
        """
        if unknown := params.keys() - (known := self.get_params().keys()):
            raise InputError(
                f"Invalid parameter {min(unknown)!r} for estimator {type(self).__name__}",
                remedy=f"choose from {', '.join(known)}",
            )
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        # Input is validated, but not by scikit-learn's rules: a bare row counts as a table of one.
        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=not self.get_params().get("scale")),
            no_validation=True,
        )


def not_fitted(message: str) -> NotFittedError:
    """An error that is also scikit-learn's, if the program has imported that."""
    theirs = sys.modules.get("sklearn.exceptions")
    return (_also(theirs.NotFittedError) if theirs else NotFittedError)(message)


@cache
def _also(theirs: type) -> type[NotFittedError]:
    members = {"__module__": "annidx", "__reduce__": lambda error: (not_fitted, error.args)}
    return type("NotFittedError", (NotFittedError, theirs), members)
