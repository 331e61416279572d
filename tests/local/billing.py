"""Bills for a FakeJudge by the rules of prompt caching from GPT-5.6 on, at four characters a token.

with FakeJudge(bill := Bill()) as server: ...
"""

import json
import time

from aiohttp import web

from tests.local.fake_judge import graded

PRICES = (2, 10, 0.2)  # of a million prompt, reply and cached tokens
FEWEST_CACHED, WRITE = 1024, 1.25


class Bill:
    def __init__(self, reply=graded):
        self.reply, self.cost = reply, 0.0
        self.written_at, self.ever_read = {}, set()  # the prompts' beginnings

    def __call__(self, request):
        whole, marked, message_ends = _beginnings(request.body)
        is_explicit = request.body.get("prompt_cache_options", {}).get("mode") == "explicit"
        places = [one for one in (marked if is_explicit else marked + message_ends) if len(one) // 4 >= FEWEST_CACHED]
        # What a call writes can be read only once that call has been answered.
        found = max((one for one in places if self.written_at.get(one, request.at) < request.at), key=len, default="")
        self.ever_read.add(found)
        for place in places:
            self.written_at.setdefault(place, time.monotonic())

        body = json.loads(self.reply(request).body)
        prompt, read, said = len(whole) // 4, len(found) // 4, 40
        written = max(map(len, places), default=0) // 4 - read
        self.cost += (
            (prompt - read - written + WRITE * written) * PRICES[0] + said * PRICES[1] + read * PRICES[2]
        ) / 1e6
        usage = {"prompt_tokens": prompt, "completion_tokens": said, "total_tokens": prompt + said}
        details = {"prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written}}
        return web.json_response(body | {"usage": usage | details})


def _beginnings(body):
    """The prompt, and its text up to each breakpoint and to the end of each message."""
    prompt = "".join(json.dumps(body[name]) for name in ("tools", "response_format") if name in body)
    marked, message_ends = [], []
    for message in body["messages"]:
        content = message["content"]
        for part in content if isinstance(content, list) else [{"text": content}]:
            prompt += part.get("text", "")  # a picture is free here
            if "prompt_cache_breakpoint" in part:
                marked.append(prompt)
        message_ends.append(prompt)
    assert len(marked) <= 4
    return prompt, marked, message_ends
