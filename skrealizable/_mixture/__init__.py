"""List-decodable mixture learning: the meta-algorithm of Dmitriev et al. (2024)."""
