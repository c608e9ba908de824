"""The ADM U-Net and the operations it runs on."""
