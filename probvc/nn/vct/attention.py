"""Pre-norm transformer layers."""

from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention


class Attention(nn.Module):
    """Each of the `rows` reads from the `context`. No row sees another, unless the rows are the context."""

    def __init__(self, width: int, heads: int, context: int, inner: int | None = None) -> None:
        """`inner` is the width of all the heads' queries and values together."""
        super().__init__()
        self.heads, self.merged = heads, heads == 1 and inner is None
        if self.merged:
            # With one head only the products query·key and value·output matter, so one matrix serves for each.
            # Either side can then take it, and the shorter side is cheaper.
            self.match, self.carry = nn.Linear(width, context, bias=False), nn.Linear(context, width, bias=False)
        else:
            inner = inner or heads * min(width, 64)
            self.query, self.key, self.value = (nn.Linear(each, inner, False) for each in (width, context, context))
            self.output = nn.Linear(inner, width)

    def forward(
        self, rows: Float[Tensor, "*#batch rows width"], context: Float[Tensor, "*batch keys context"]
    ) -> Float[Tensor, "*batch rows width"]:
        if not self.merged:
            rows = rows.expand(*context.shape[:-2], -1, -1)
            projected = self.query(rows), self.key(context), self.value(context)
            query, key, value = (rearrange(each, "... n (h d) -> ... h n d", h=self.heads) for each in projected)
            return self.output(rearrange(scaled_dot_product_attention(query, key, value), "... h n d -> ... n (h d)"))
        weights = self.weights(rows, context)
        return self.carry(weights @ context) if rows.shape[-2] < context.shape[-2] else weights @ self.carry(context)

    def weights(self, rows: Tensor, context: Tensor) -> Float[Tensor, "*batch rows keys"]:
        """Where each row looks. For a single head."""
        if not self.merged:
            return (self.query(rows) @ self.key(context).mT * self.key.out_features**-0.5).softmax(-1)
        if rows.shape[-2] < context.shape[-2]:
            scores = self.match(rows) @ context.mT
        else:
            scores = rows @ (context @ self.match.weight).mT
        return (scores * rows.shape[-1] ** -0.5).softmax(-1)


class FeedForward(nn.Module):
    """A residual MLP on each row. `gated` makes it a GEGLU four times as wide as the rows, as in VCT's paper."""

    def __init__(self, width: int, gated: bool) -> None:
        super().__init__()
        self.gated, self.norm = gated, nn.LayerNorm(width)
        self.up = nn.Linear(width, (8 if gated else 2) * width)
        self.down = nn.Linear((4 if gated else 2) * width, width)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = self.up(self.norm(rows))
        if self.gated:
            hidden, gates = hidden.chunk(2, -1)
            return rows + self.down(hidden * gelu(gates))
        return rows + self.down(hidden.relu())


class Block(nn.Module):
    """Attention and then a feed-forward layer. Without a `context` it is self-attention."""

    def __init__(
        self, width: int, heads: int, gated: bool, context: int | None = None, inner: int | None = None
    ) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, heads, context or width, inner)
        self.feed_forward = FeedForward(width, gated)

    def forward(self, rows: Tensor, context: Tensor | None = None) -> Tensor:
        queries = self.norm(rows)
        return self.feed_forward(rows + self.attention(queries, queries if context is None else context))

    def weights(self, rows: Tensor, context: Tensor) -> Float[Tensor, "*batch rows keys"]:
        return self.attention.weights(self.norm(rows), context)
