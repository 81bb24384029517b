from django.contrib import admin

from project.forum.models import Attachment, Member, Poll, Post, ReplyNotice, Topic, Vote

admin.site.register([Member, Topic, Post, Attachment, ReplyNotice, Poll, Vote])
