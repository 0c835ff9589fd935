from django.core.validators import MinValueValidator
from django.db import models


class Named(models.Model):
    name = models.CharField(max_length=100)

    class Meta:
        abstract, ordering = True, ["name"]

    def __str__(self):
        return self.name


class Supplier(Named):
    pass


class Tag(Named):
    pass


class Product(Named):
    sku = models.CharField(max_length=20)  # not unique, so Django would take a row twice
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
    supplier = models.ForeignKey(Supplier, models.PROTECT)
    available = models.DateField(null=True, blank=True)
    tags = models.ManyToManyField(Tag, blank=True)
