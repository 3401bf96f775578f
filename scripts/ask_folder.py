"""Answer a question from a folder of text files: embed, retrieve, rerank and chat, all against one `laminar serve`.

    laminar serve HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2 \\
        cross-encoder/ms-marco-MiniLM-L6-v2
    python scripts/ask_folder.py docs "How do I give the server an API key?"
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from openai import OpenAI

PASSAGE_WORDS = 120
TEXTS_IN_REQUEST = 256
RETRIEVED, KEPT = 20, 3
CUT_IF_LONG = {"truncate_prompt_tokens": -1}


@dataclass(frozen=True)
class Passage:
    file: Path
    text: str


def read_passages(folder: Path) -> list[Passage]:
    passages = []
    for file in sorted([*folder.rglob("*.md"), *folder.rglob("*.txt")]):
        words = file.read_text(encoding="utf-8-sig").split()
        for start in range(0, len(words), PASSAGE_WORDS):
            passages.append(Passage(file, " ".join(words[start:start + PASSAGE_WORDS])))
    return passages


def embed(client: OpenAI, model: str, texts: list[str]) -> list[list[float]]:
    vectors = []
    for start in range(0, len(texts), TEXTS_IN_REQUEST):
        batch = texts[start:start + TEXTS_IN_REQUEST]
        reply = client.embeddings.create(model=model, input=batch, extra_body=CUT_IF_LONG)
        vectors += [entry.embedding for entry in reply.data]
    return vectors


def retrieve(client: OpenAI, model: str, question: str, passages: list[Passage]) -> list[Passage]:
    """The passages whose vectors have the largest products with the question's."""
    wanted, *vectors = embed(client, model, [question, *(passage.text for passage in passages)])
    nearness = [sum(a * b for a, b in zip(wanted, vector, strict=True)) for vector in vectors]
    nearest = sorted(range(len(passages)), key=lambda index: -nearness[index])
    return [passages[index] for index in nearest[:RETRIEVED]]


def rerank(client: OpenAI, model: str, question: str, passages: list[Passage]) -> list[Passage]:
    """OpenAI's API has no reranking, but its client can post to any route."""
    body = {"model": model, "query": question, "documents": [passage.text for passage in passages], "top_n": KEPT}
    reply = client.post("/rerank", body=body | CUT_IF_LONG, cast_to=dict[str, object])
    assert isinstance(reply["results"], list)
    return [passages[result["index"]] for result in reply["results"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--chat", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    args = parser.parse_args()
    client = OpenAI(base_url=args.url, api_key=os.environ.get("LAMINAR_API_KEY", "none"))

    passages = read_passages(args.folder)
    if not passages:
        parser.error(f"{args.folder} has no .md or .txt file with any text")
    best = rerank(client, args.reranker, args.question, retrieve(client, args.embedder, args.question, passages))
    notes = "\n\n".join(passage.text for passage in best)
    prompt = f"{notes}\n\nAnswer from the notes above: {args.question}"
    reply = client.chat.completions.create(
        model=args.chat, messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=100)
    print(reply.choices[0].message.content)
    print("Sources:", ", ".join(dict.fromkeys(passage.file.name for passage in best)))


if __name__ == "__main__":
    main()
