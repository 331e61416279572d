"""Questions, and a model on loopback whose answers are as good as its prompt says."""

import random
import re

import evalkit as ek
from tests.local.fake_judge import completion


def questions(count):
    return [{"id": f"q{n}", "query": f"Question {n}?", "topic": ["tents", "boots"][n % 2]} for n in range(count)]


def is_answering(request):
    return "response_format" not in request.body


def by_prompt(request):
    """A prompt such as "Be right 80% of the time." is obeyed. The fake judge then gives the grade in the answer."""
    if not is_answering(request):
        return None
    prompt = request.body["messages"][0]["content"]
    seed = f"{request.body['model']} {prompt} {request.text} {request.attempt if 'vary' in prompt else ''}"
    is_right = random.Random(seed).random() < int(re.search(r"(\d+)%", prompt)[1]) / 100
    return completion(f"{request.body['model']} says {random.Random(seed).random():.6f}. grade={5 if is_right else 1}")


def variant(server, percent, model="small", prices=None, words=""):
    return ek.Variant(ek.ChatJudge(model, server.url, prices=prices), f"Be right {percent}% of the time.{words}")


def answers_paid(server):
    return sum(map(is_answering, server.paid))


def app(percent, seed=0, calls=None):
    """A function that passes `is_good` that often."""

    def answer(query):
        if calls is not None:
            calls.append(query)
        return "good" if random.Random(f"{percent} {seed} {query}").random() < percent / 100 else "bad"

    return answer


def is_good(response: str):
    return response == "good"
