from typing import Any

from django import forms
from django.db import transaction
from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from project.forum.models import Attachment, Member, ReplyNotice, Topic
from project.forum.text import member_name

LARGEST_ATTACHMENT = 1_000_000


class NameField(forms.CharField):
    def to_python(self, value: object) -> str:
        return member_name(super().to_python(value) or "")


class ReplyForm(forms.Form):
    name = NameField(max_length=50)
    body = forms.CharField(max_length=2000, widget=forms.Textarea(attrs={"rows": 3}))
    attachment = forms.FileField(required=False, max_length=70)

    def clean_attachment(self) -> Any:
        if (upload := self.cleaned_data["attachment"]) and upload.size > LARGEST_ATTACHMENT:
            raise forms.ValidationError("An attachment may have at most 1 MB.")
        return upload


def index(request: HttpRequest) -> HttpResponse:
    context = {
        "topics": Topic.objects.order_by("title"),
        "members": Member.objects.order_by("-post_count", "name")[:10],
    }
    return render(request, "forum/index.html", context)


def topic(request: HttpRequest, pk: int) -> HttpResponse:
    shown = get_object_or_404(Topic, pk=pk)
    form = ReplyForm(request.POST or None, request.FILES or None)
    if form.is_valid():
        with transaction.atomic():
            previous = shown.posts.order_by("pk").last()
            author, _ = Member.objects.get_or_create(name=form.cleaned_data["name"])
            post = shown.posts.create(author=author, body=form.cleaned_data["body"])
            if upload := form.cleaned_data["attachment"]:
                post.attachments.create(file=upload)
            if previous:
                ReplyNotice.objects.create(member=previous.author, post=post)
        return redirect("topic", pk)
    posts = shown.posts.filter(spam=False).select_related("author").prefetch_related("attachments").order_by("-pk")[:20]
    return render(request, "forum/topic.html", {"topic": shown, "posts": posts, "form": form})


def download(request: HttpRequest, name: str) -> FileResponse:
    """Send the file as a download, so that a browser never runs what a visitor has uploaded."""
    try:
        attachment = Attachment.objects.filter(file=name, post__spam=False).earliest("pk")
        return FileResponse(attachment.file.open(), as_attachment=True, filename=str(attachment))
    except (Attachment.DoesNotExist, FileNotFoundError) as error:
        raise Http404 from error
