import torch
from torch import nn

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.out(self.attn(x).relu())


class Net(nn.Module):
    def __init__(self, layers=4):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(layers))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Training:
    def __init__(self, model=None, device="cpu"):
        torch.manual_seed(0)
        self.model, self.device = Net().to(device) if model is None else model, device
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def step(self):
        self.optimizer.zero_grad()
        loss = self.model(torch.ones(4, WIDTH, device=self.device)).square().sum()
        loss.backward()
        self.optimizer.step()
        return loss.item()
