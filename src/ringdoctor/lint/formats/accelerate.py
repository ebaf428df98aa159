"""accelerate's configuration file."""

from ringdoctor.lint.facts import Facts
from ringdoctor.lint.formats.yamltree import Node, documents
from ringdoctor.lint.observations import AccelerateConfig
from ringdoctor.lint.text.placed import Text


def from_document(document: Node) -> AccelerateConfig | None:
    """Return the document's values, if it is such a file. Those of DeepSpeed's section are among them."""
    if not (document.has("distributed_type") and document.has("num_processes")):
        return None
    pairs = [*document.get("deepspeed_config").pairs, *document.pairs]
    return AccelerateConfig(
        {key.s: node.text for key, node in pairs if node.text and node.s not in ("", "null", "~")}
    )


def read(text: Text, facts: Facts, _context: object) -> None:
    """Record the values of a file that a command names as its configuration."""
    facts.observations += filter(None, map(from_document, documents(text, facts)))
