import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.loading import delay, pad, undelay


@given(st.lists(st.integers(0, 9), min_size=1, max_size=4), st.lists(st.integers(0, 12), min_size=1, max_size=4))
def test_delaying_moves_each_token_and_nothing_else_and_is_undone_exactly(delays, lengths):
    rows = [np.arange(length * len(delays)).reshape(length, len(delays)) for length in lengths]
    tokens, mask = pad(rows, -1)
    delayed, loss_mask = delay(tokens, delays, -1, mask)
    assert np.array_equal(loss_mask, delayed != -1)
    assert loss_mask.sum() == sum(row.size for row in rows)
    for slot, row in enumerate(rows):
        for codebook, shift in enumerate(delays):
            assert np.array_equal(delayed[slot, shift : shift + len(row), codebook], row[:, codebook])
    assert np.array_equal(undelay(delayed, delays), tokens)


def test_a_batch_has_the_usual_delays_and_text_from_the_users_tokenizer(mixed):
    batch = mixed.open(delays=True, tokenizer=lambda text: {"input_ids": list(text.encode())}).batch([0, 60])
    assert batch["delayed"].shape == (2, 360, 4)
    assert batch["loss_mask"][0].argmax(axis=0).tolist() == [0, 50, 55, 60]
    assert np.array_equal(undelay(batch["delayed"], [0, 50, 55, 60]), batch["tokens"])
    assert batch["text"].shape == (2, 2560)
    assert bytes(batch["text"][batch["text_mask"]].tolist()) == b"verse 0"
    assert (batch["text"][~batch["text_mask"]] == 60001).all()
