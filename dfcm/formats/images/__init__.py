"""The registry of image formats. Each format is a subclass of `ImageFile`, listed here."""

from dfcm.formats.images.image import ImageFile
from dfcm.formats.images.nifti import Nifti
from dfcm.formats.images.picture import PillowImage
from dfcm.formats.images.tiff import Tiff

IMAGES_BY_SUFFIX: dict[str, type[ImageFile]] = {
    suffix: reader for reader in (PillowImage, Tiff, Nifti) for suffix in reader.suffixes
}
