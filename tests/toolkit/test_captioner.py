import captk


def test_captions_name_what_is_in_the_photo(bundle, photos):
    for photo, caption in zip(photos, captk.Captioner.load(bundle).caption_many(photos), strict=True):
        assert set(photo.stem.split("-")[:2]) <= set(caption.text.split())
