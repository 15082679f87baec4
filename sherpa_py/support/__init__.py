"""Small pieces that know nothing about scaling."""
