import pytest

from sherpa_py.support.hiding import Hider


@pytest.mark.parametrize(
    "form",
    [
        "can't reach https://%s@metrics.test/api",
        "GET /query?db=a&api_key=%s&q=1 failed",
        'up{token="%s"}',
        '{"Query": "up{token=\\"%s\\"}"}',
        '{"password": "%s"}',
        "it said: AWS_SECRET_ACCESS_KEY=%s.",
        "bad token: %s",
        "usage: pool --api-token %s status",
        "Authorization: Bearer %s",
    ],
)
def test_what_looks_like_a_credential_is_hidden(form):
    hider = Hider()
    cleaned = hider.cleaned(form % "pl4ntedSecret")
    assert cleaned == form % "<hidden-1>"
    assert hider.cleaned(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    ["default/auth-token:web", "the token can't see it", "Basic authentication failed", "token: denied"],
)
def test_names_and_plain_sentences_stay(text):
    assert Hider().cleaned(text) == text


def test_a_secret_setting_is_hidden_where_a_sentence_repeats_a_word_of_it():
    hider = Hider()
    assert hider.secret("/bin/pool hunter22") == "<hidden-1>"
    assert hider.cleaned("hunter22 is wrong for hunter22-a.") == "<hidden-2> is wrong for hunter22-a."
