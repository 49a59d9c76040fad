// Each form in which people keep class names.

#include "core/text.hpp"
#include "formats/label_files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using Names = std::vector<std::string>;

Names names_in(const std::string& name, std::string_view text) {
  return parse_label_file(name, copy_of(bytes_of(text))).lines;
}

void expect_all(const std::string& name, std::initializer_list<std::string_view> texts,
                const Names& expected = {"cat", "hot dog", "owl"}) {
  for (const std::string_view text : texts) {
    EXPECT_EQ(names_in(name, text), expected) << text;
    for (const char* end : {"\r\n", "\r"}) {
      const std::string saved =
          fmt::format("\xEF\xBB\xBF{}{}", fmt::join(split_lines(text), end), end);
      EXPECT_EQ(names_in(name, saved), expected) << saved;
    }
  }
}

TEST(LabelForms, Yaml) {
  for (const char* name : {"data.yaml", "labels.txt"}) {
    expect_all(
        name,
        {"nc: 3\nnames: [cat, 'hot dog', \"owl\"]",
         "path: ../x\nnames:\n  2: owl\n  0: cat  # a pet\n  1: hot dog\ndownload: |\n  names = x",
         "# Classes\nnames:\n- cat\n- hot dog\n- owl", "names: {0: cat, 1: hot dog, 2: owl}",
         "- cat\n- hot dog\n- owl", "0: cat\n1: hot dog\n2: owl", "cat: 0\nowl: 2\nhot dog: 1"});
  }
  expect_all("a.yml", {"names: [007, No, 1.50]", "names:\n  0: 007\n  1: No\n  2: 1.50"},
             {"007", "No", "1.50"});
}

TEST(LabelForms, Json) {
  for (const char* name : {"a.json", "labels.txt"}) {
    expect_all(
        name,
        {"[\n \"cat\",\n \"hot dog\",\n \"owl\"\n]", R"({"0": "cat", "2": "owl", "1": "hot dog"})",
         R"({"owl": 2, "cat": 0, "hot dog": 1})", R"({"owl": "2", "cat": "0", "hot dog": "1"})",
         R"({"model_type": "x", "id2label": {"0": "cat", "1": "hot dog", "2": "owl"}})",
         R"({"images": [], "categories": [{"id": 2, "name": "owl"}, {"id": "0", "name": "cat"}, {"id": 1.0, "name": "hot dog"}]})",
         R"([{"name": "cat"}, {"name": "hot dog"}, {"name": "owl"}])",
         R"([[2, "owl"], [0, "cat"], [1, "hot dog"]])",
         R"({"0": ["n01", "cat"], "1": ["n02", "hot dog"], "2": ["n03", "owl"]})"});
  }
  expect_all("a.json",
             {R"({"5": 0, "10": 1})", R"({"0": "5", "1": "10"})", "[5, 10]", "{'5': 0, '10': 1}",
              "{0: 5, 1: 10}"},
             {"5", "10"});
  expect_all(
      "a.json",
      {R"([{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "pets"}])"},
      {"background", "cat"});
}

TEST(LabelForms, Python) {
  expect_all("a.txt", {"['cat', 'hot dog', 'owl']", "{0: 'cat',\n 1:'hot dog',\n 2: u'owl',}",
                       "CLASSES = (\n\t'cat',  # it's a pet\n\t\"hot dog\", 'owl')",
                       "names = ['cat', 'hot dog', 'owl']", "[cat, hot dog, owl]",
                       "'cat', 'hot dog', 'owl'", "'cat', \"hot dog\",\n'owl',",
                       "'cat';'hot dog';'owl'", "0,'cat'\n1,'hot dog'\n2,'owl'",
                       "'cat',\n'hot dog',\n'owl'", "0: 'cat',\n1: 'hot dog',\n2: 'owl'"});
  expect_all("a.txt",
             {R"({0: '5\' 3"', 1: "it's", 2: 'a\\b', 3: '\xe9 (x), #1', 4: '\ud83d\ude00'})"},
             {"5' 3\"", "it's", "a\\b", "é (x), #1", "😀"});
}

TEST(LabelForms, Tables) {
  expect_all("a.csv", {"name\ncat\nhot dog\nowl", "cat\n\"hot dog\"\nowl",
                       "Class Name,\ncat,\nhot dog,\nowl,", "code,label\nc,cat\nh,hot dog\no,owl"});
  for (const char* name : {"a.csv", "a.txt"}) {
    expect_all(
        name, {"id,name\n2,owl\n0,cat\n1,\"hot dog\"", "0,cat\n1,hot dog\n2,owl",
               "cat,0\nowl,2\nhot dog,1", "Label\tID\nowl\t2\ncat\t0\nhot dog\t1",
               "0\tcat\n1\thot dog\n2\towl", ",0\n0,cat\n1,hot dog\n2,owl",
               "My classes\n\nclass;name;colour\n0.0;cat;red\n;;\n1.0;hot dog;red\n2.0;owl;blue",
               "Nummer;Bezeichnung\n0;cat\n1;hot dog\n2;owl", "/m/01,cat\n/m/02,hot dog\n/m/03,owl",
               "index,mid,display_name\n0,/m/1,cat\n1,/m/2,hot dog\n2,/m/3,owl",
               "cat,255,0,0\nhot dog,0,9,0\nowl,7,7,7", "cat;hot dog;owl", "cat;hot dog;owl;",
               "cat, hot dog, owl", "cat;\nhot dog;\nowl;"});
  }
  expect_all("a.csv", {"id,name\n0,\"a, \"\"b\"\"\"\n1,12\" pipe"}, {"a, \"b\"", "12\" pipe"});
}

TEST(LabelForms, IdsUnderAnyHeadingGiveTheOrder) {
  expect_all("a.csv",
             {"class_name,class_idx,color\nowl,2,#ff0000\ncat,0,#ff0000\nhot dog,1,#ff0000",
              "owl,2,#ff0000\ncat,0,#ff0000\nhot dog,1,#ff0000",
              "owl,2.0E+00,9,0,0\ncat,0,0,9,0\nhot dog,1e0,0,0,9",
              ",name,yolo_id\n0,owl,2\n1,cat,0\n2,hot dog,1",
              "Unnamed: 0,name,id\n0,owl,2\n1,cat,0\n2,hot dog,1",
              "Tier,Farbe,Klasse\nowl,#ff0000,2\ncat,#ff0000,0\nhot dog,#ff0000,1",
              "name,count,group_id\ncat,70,1\nhot dog,9,0\nowl,30,1"});
  for (const char* key : {"classId", "idx", "label", "coco_id"}) {
    expect_all("a.json",
               {fmt::format(R"([{{"class": "owl", "{0}": 2}}, {{"class": "cat", "{0}": 0}},
                                          {{"class": "hot dog", "{0}": 1}}])",
                            key)});
  }
  expect_all("a.json", {R"([{"name": "1"}, {"name": "0"}])"}, {"1", "0"});
  expect_all("a.csv", {"id,name\n0,1\n1,0"}, {"1", "0"});
}

TEST(LabelForms, LabelMaps) {
  expect_all("a.pbtxt",
             {"# Pets\nitem {\n name: \"/m/01\"\n id: 1\n display_name: \"cat\"\n}\nitem: { id: 3 "
              "name: 'it\\'s' }"},
             {"", "cat", "", "it's"});
  expect_all("a.prototxt",
             {"item { name: 'none_of_the_above' label: 0 display_name: 'background' } item { name: "
              "'cat' label: 1 }"},
             {"background", "cat"});
}

TEST(LabelForms, NumberedLines) {
  expect_all("a.txt",
             {"0 cat\n1 hot dog\n2 owl", "0  cat\n2  owl\n1  hot dog", "0:cat\n1:hot dog\n2:owl",
              "id name\n0 cat\n1 hot dog\n2 owl", "# Pets\n 0) cat\n\n 1) hot dog\n 2) owl",
              "0 - cat\n1 - hot dog\n2 - owl", "[0] cat\n[2] owl\n[1] hot dog",
              "name id\nowl 2\ncat 0\nhot dog 1", "cat  # 0\nhot dog  # 1\nowl  # 2",
              "cat (0)\nhot dog (1)\nowl (2)", "cat\n\nhot dog\n\nowl"});
  expect_all("a.txt", {"1. cat\n2. owl", "1 cat\n2 owl"}, {"", "cat", "owl"});
  expect_all("a.txt", {"0  cat\n2  owl", "0 cat\n2 owl", "0 cat\n1\n2 owl"}, {"cat", "", "owl"});
  expect_all("a.txt", {"0 10 mph\n1 20 mph"}, {"10 mph", "20 mph"});
}

TEST(LabelForms, NamesThatOnlyLookLikeAFormStayWhole) {
  for (const Names& names :
       std::vector<Names>{{"10 mph", "20 km"},
                          {"1 euro", "2 euro"},
                          {"0 fingers", "1 finger", "2 fingers"},
                          {"1 cent", "5 euro", "20 pounds"},
                          {"1.5 l", "2.0 l"},
                          {"4:3", "16:9"},
                          {"3-way", "4-lane"},
                          {"0", "1", "2"},
                          {"3", "1", "2"},
                          {"7 up", "cola"},
                          {"1 way", "stop", "yield"},
                          {"tench, Tinca tinca", "goldfish", "shark, white, great"},
                          {"a, b", "c, d"},
                          {"name", "date"},
                          {"class 0", "class 1"},
                          {"Boeing 737", "Airbus 320"},
                          {"R1", "F-2"},
                          {"player 1", "player 2", "ball"},
                          {"[unknown]", "cat"},
                          {"(a)", "(b)"},
                          {"#", "[", "{", "\"", "'", ",", ";", "-", "="},
                          {"5' 3\"", "it's"},
                          {"item", "price"}}) {
    EXPECT_EQ(names_in("a.txt", fmt::format("{}\n", fmt::join(names, "\n"))), names);
  }
}

TEST(LabelForms, Utf16) {
  const std::u16string text = u"\uFEFF0 猫\r\n1 é\r\n";
  EXPECT_THAT(parse_label_file("a.txt", copy_of(std::as_bytes(std::span(text)))).lines,
              ElementsAre("猫", "é"));
}

TEST(LabelForms, WhatIsDamagedOrUnclearIsRefused) {
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"a.json", "[\n\"cat\",\n\"owl\"", "a.json: line"},
      {"a.txt", "['cat', 'ow", "never closed"},
      {"a.json", R"({"a": "b"})", "holds no class names"},
      {"a.json", R"({"cat": 0, "owl": 0})", "both have the id 0"},
      {"a.yaml", "nc: 3\nnames: [a, b]", "nc is 3, but there are 2"},
      {"a.yaml", "nc: 3", "no 'names'"},
      {"a.yaml", "names:\n  0: a\n  0: b", "line 3: 0 is there twice"},
      {"a.yaml", "names: &a [*a]", "nested too deeply"},
      {"a.txt", "0: cat\n0: owl", "line 2: 'cat' and 'owl' both"},
      {"a.txt", "0 cat\n1 dog\nowl", "line 3: 'owl' has no number"},
      {"a.txt", "0: cat\n4000000000: owl", "past the limit"},
      {"a.txt", "cat\n\xE9t\xE9", "line 2: is not UTF-8"},
      {"a.csv", "cat,pet\nowl,bird", "which column"},
      {"a.csv", "cat,120\nowl,80", "whether its column 2 has ids"},
      {"a.csv", "name,class_idx\nowl,2\ncat,n/a\ndog,1", "'cat, n/a' has no id"},
      {"a.csv", "owl,2,#ff0000\ndog,1,#ff0000\ncat,,#ff0000", "has no id"},
      {"a.csv", "name,rank\ncat,2\nowl,1", "by 'rank' or by their order"},
      {"a.csv", "name,db_id\ncat,70\nowl,50", "by 'db_id' or by their order"},
      {"a.csv", "id,name,yolo\n0,cat,1\n1,owl,0", "by 'yolo' or by 'id'"},
      {"a.csv", "0,cat,1\n1,owl,0", "by 'column 3' or by the first numbers"},
      {"a.json", R"([{"name": "cat", "n": 1}, {"name": "owl", "n": 0}])", "by 'n'"},
      {"a.json", R"({"0": {"name": "cat", "id": 1}, "1": {"name": "owl", "id": 0}})", "by 'id'"},
      {"a.csv", "id,name\n0,cat\n1,dog\nx,owl", "'x, owl' has no id"},
      {"a.csv", "name\n\"cat\nowl", "never closed"},
      {"a.csv", "id,name", "holds no class names"},
      {"a.pbtxt", "item { name: 'cat' }", "line 1: the item has no id"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { names_in(std::get<0>(entry), std::get<1>(entry)); },
                fails_with(std::get<2>(entry)))
        << std::get<1>(entry);
  }
}

}  // namespace
}  // namespace besra
