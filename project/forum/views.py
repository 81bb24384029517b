from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from project.forum.models import Member, ReplyNotice, Topic
from project.forum.text import member_name


class NameField(forms.CharField):
    def to_python(self, value: object) -> str:
        return member_name(super().to_python(value) or "")


class ReplyForm(forms.Form):
    name = NameField(max_length=50)
    body = forms.CharField(max_length=2000, widget=forms.Textarea(attrs={"rows": 3}))


def index(request: HttpRequest) -> HttpResponse:
    context = {
        "topics": Topic.objects.order_by("title"),
        "members": Member.objects.order_by("-post_count", "name")[:10],
    }
    return render(request, "forum/index.html", context)


def topic(request: HttpRequest, pk: int) -> HttpResponse:
    shown = get_object_or_404(Topic, pk=pk)
    form = ReplyForm(request.POST or None)
    if form.is_valid():
        with transaction.atomic():
            previous = shown.posts.order_by("pk").last()
            author, _ = Member.objects.get_or_create(name=form.cleaned_data["name"])
            post = shown.posts.create(author=author, body=form.cleaned_data["body"])
            if previous:
                ReplyNotice.objects.create(member=previous.author, post=post)
        return redirect("topic", pk)
    posts = shown.posts.filter(spam=False).select_related("author").order_by("-pk")[:20]
    return render(request, "forum/topic.html", {"topic": shown, "posts": posts, "form": form})
