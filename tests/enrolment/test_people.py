import pytest

from streamface.enrolment.people import Enrolment


@pytest.mark.parametrize("photo_count", [1, 2])
def test_enrolment_rejects_files_of_two_people(tmp_path, shared_data, shared_models, photo_count):
    directories = sorted((shared_data / "lfw/images").iterdir())
    photo_lists = (sorted(directory.glob("*.jpg")) for directory in directories)
    first_photos, second_photos, *_ = (photos for photos in photo_lists if len(photos) >= 3)
    with Enrolment(tmp_path / "people.db", "sface", download=False) as enrolment:
        result = enrolment.add_files(
            "Ann", first_photos[:photo_count] + second_photos[:photo_count]
        )
        assert not result.is_accepted and not (tmp_path / "people.db").exists()
        assert ["different people" in reason for _, reason in result.skipped] == [
            True
        ] * 2 * photo_count
        assert enrolment.add_files("Ann", first_photos[: photo_count + 1]).count == photo_count + 1


def test_enrolment_stores_duplicate_photo_once(tmp_path, shared_data, shared_models):
    photo = min((shared_data / "lfw/images").glob("*/*.jpg"))
    (copy_path := tmp_path / "copy.jpg").write_bytes(photo.read_bytes())
    with Enrolment(tmp_path / "people.db", "sface", download=False) as enrolment:
        assert enrolment.add_files("Ann", [photo, copy_path]).count == 1
