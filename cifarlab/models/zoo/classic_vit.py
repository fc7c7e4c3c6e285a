"""The model of the classic course script."""

from torch import Tensor, nn

from cifarlab.errors import CifarlabError


class VIT(nn.Module):
    """torchvision's ViT-B/32 as `model`, then a linear layer, `classify`, from its 1,000 outputs."""

    def __init__(self, pretrained: bool = True, num_classes: int = 10, image_size: int = 224) -> None:
        from torchvision.models import ViT_B_32_Weights, vit_b_32
        from torchvision.models.vision_transformer import interpolate_embeddings

        super().__init__()
        if image_size % 32:
            raise CifarlabError(f"image_size is {image_size}, but ViT-B/32 needs a multiple of 32. Try 224.")
        self.model = vit_b_32(image_size=image_size)
        if pretrained:
            weights = ViT_B_32_Weights.IMAGENET1K_V1
            try:
                state = weights.get_state_dict(check_hash=True, weights_only=True)
            except OSError as error:
                raise CifarlabError(
                    f"torchvision's ViT-B/32 weights could not be downloaded ({error}). Connect to the internet "
                    f"once, or copy {weights.url} into ~/.cache/torch/hub/checkpoints/. "
                    "The recipe 'cnn' needs no weights."
                ) from error
            self.model.load_state_dict(interpolate_embeddings(image_size, 32, state))
        self.classify = nn.Linear(1000, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.model(images))
