from django.contrib import admin
from django.urls import path

from shop.models import Product, Supplier, Tag

admin.site.register([Supplier, Tag], search_fields=["name"])
admin.site.register(Product, search_fields=["name", "sku"], autocomplete_fields=["supplier"], list_filter=["tags"])

urlpatterns = [path("admin/", admin.site.urls)]
