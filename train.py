"""python train.py [CONFIG] [key=value ...] is the same as `cifar10 train`."""

from cifar10.cli import train

if __name__ == "__main__":
    train()
