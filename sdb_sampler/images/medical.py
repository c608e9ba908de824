"""Formats that are named and not read, because their values and axes need choices that only their owner can make."""

HEADER_BYTES = 352
_DICOM = "DICOM; convert it to TIFF or .npy with its rescaling applied, as pydicom's apply_modality_lut does"
_NIFTI = "NIfTI; save each slice of the volume as TIFF or .npy, with nibabel for example"


def medical_format(name: str, start: bytes = b"") -> str | None:
    """What a file is and how to convert it, if its name or its first bytes say DICOM or NIfTI."""
    name = name.lower()
    if start[128:132] == b"DICM" or (not start and name.endswith((".dcm", ".dicom", ".ima"))):
        return _DICOM
    return _NIFTI if name.endswith((".nii", ".nii.gz")) or start[344:348] in (b"n+1\0", b"ni1\0") else None
