from streamface.people.person_index import PersonIndex
from streamface.people.pooling import EmbeddingPool
from tests.support.people import make_embedding


def make_pool(seed):
    return EmbeddingPool.from_view(make_embedding(seed), 1.0)


def test_search_finds_the_right_person_among_10000():
    index = PersonIndex(20_000)
    for seed in range(1, 10_001):
        index.add_person(make_pool(seed), None)
    person, margin = index.find_nearest(make_pool(4321), ())
    assert person.id == 4321 and margin > 0
    assert index.find_nearest(make_pool(4321), {4321})[1] < 0


def test_full_index_evicts_the_least_recently_seen_unnamed_person():
    index = PersonIndex(3)
    named, recent, evicted = (
        index.add_person(make_pool(seed), name) for seed, name in enumerate(["Ada", None, None])
    )
    index.mark_seen(recent)
    newest = index.add_person(make_pool(3), None)
    assert (len(index), newest.id) == (3, 4)
    assert index.get_person(evicted.id) is None
    assert index.find_nearest(make_pool(2), ())[1] < 0
    assert index.find_by_name("Ada") is named
    assert index.find_nearest(make_pool(3), ())[0] is newest


def test_full_index_of_named_people_evicts_the_name_too():
    index = PersonIndex(1)
    index.add_person(make_pool(0), "Ada")
    index.add_person(make_pool(1), "Ben")
    assert index.find_by_name("Ada") is None
