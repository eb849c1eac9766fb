"""What AWS's services share on the wire: signatures, shapes and XML."""
