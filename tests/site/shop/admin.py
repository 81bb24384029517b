from django.contrib import admin

from tests.site.shop.models import Item, TextKey

admin.site.register([Item, TextKey])
