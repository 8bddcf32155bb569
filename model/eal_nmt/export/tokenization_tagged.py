"""The tokenizer of a model with language tags: each source has one, and no target does.

`eal export` copies this file beside the weights, so it imports only transformers and tokenizers.
"""

from typing import Any

import transformers
from tokenizers.processors import TemplateProcessing


class TokenizersBackend(transformers.TokenizersBackend):
    """It has the stock class's name, so that a saved copy also loads without this code."""

    def __call__(self, text: Any = None, *arguments: Any, **options: Any) -> Any:
        tags = tuple(self.init_kwargs["tags_to_choose"])
        if tags and text is not None and options.get("add_special_tokens", True):
            for source in [text] if isinstance(text, str) else text:
                if not "".join(source).lstrip().startswith(tags):
                    raise ValueError(f"start {source!r} with a language's tag: {', '.join(tags)}")
        source_template = self.backend_tokenizer.post_processor
        try:
            return super().__call__(text, *arguments, **options)
        finally:
            self.backend_tokenizer.post_processor = source_template

    def _switch_to_target_mode(self) -> None:
        """transformers calls this between the sources and `text_target`."""
        end = self.eos_token, self.eos_token_id
        template = TemplateProcessing(["$A", end[0]], ["$A", "$B", end[0]], [end])
        self.backend_tokenizer.post_processor = template
