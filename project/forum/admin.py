from django.contrib import admin

from project.forum.models import Member, Post, ReplyNotice, Topic

admin.site.register([Member, Topic, Post, ReplyNotice])
